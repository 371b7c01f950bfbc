"""Why a run learned what it did: groups, rows, verdicts, the warm-up and the teacher."""

import json
import statistics

import pytest
from playwright.sync_api import expect
from support.fake_env import Hooks
from support.judging import FakeJudge, verdict
from support.mysql import PASSWORD
from support.runs import game_config, run_dart
from support.viewing import MARKUP, open_first, viewing

import dart
from dart.learn._requests import Updated
from dart.testing import FakeVllm, completion


def column(page, number):
    return page.locator(f".members tbody td:nth-child({number})").all_text_contents()


def test_a_group_shows_the_advantages_of_the_real_learner(page, tmp_path, tiny_model, forked_torch):
    (tmp_path / "mine.py").write_text("def score(task, answer):\n    return len(answer)\n")
    (tmp_path / "tasks.jsonl").write_text('{"prompt": "Hi", "reward_model": {"ground_truth": "4"}}')
    (tmp_path / "config.toml").write_text(f"""
run.dir = "run"
tasks.file = "tasks.jsonl"
agent = {{ kind = "chat", reward = "mine:score" }}
policy = {{ model = "{tiny_model}", max_tokens = 6 }}
rollout.group_size = 4
train = {{ groups_per_update = 1, max_updates = 1, advantage = "dr_grpo" }}
eval.episodes = 0
""")
    result = run_dart("run", "config.toml", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    with viewing(tmp_path / "run") as url:
        open_first(page, url, "")
        rewards = [float(text) for text in column(page, 3)]
        advantages = [float(text.replace("−", "-")) for text in column(page, 4)]
        assert len(set(rewards)) > 1
        centred = [reward - statistics.mean(rewards) for reward in rewards]
        assert advantages == pytest.approx(centred, rel=0.01)  # three digits are shown
        assert column(page, 6) == ["trained"] * 4
        expect(page.locator(".members h2")).to_contain_text("trained into version 1")
        expect(page.locator(".row dt").last).to_have_text("reward_model.ground_truth ground truth")
        expect(page.locator(".row dd").last).to_have_text("4")


def test_a_dropped_group_says_why_and_a_pools_success_is_marked(page, tmp_path, vllm, learner):
    typed = iter("ab" + "bb" + "aa")
    vllm.reply = lambda _: completion(f"type {next(typed)}")
    settings = ["tasks.names=one", "rollout.group_size=2", "rollout.passes=3", "data.pool=true"]
    settings += ["train.groups_per_update=1", "eval.episodes=0", "env.max_concurrent=1"]
    dart.run(game_config(tmp_path, vllm, *settings))
    with viewing(tmp_path / "run") as url:
        open_first(page, url, "")
        assert column(page, 6) == ["filtered: no signal"] * 2
        open_first(page, url, "result=failure")
        assert column(page, 1) == ["Attempt 1", "Attempt 2", "From the pool"]
        assert column(page, 3) == ["0", "0", "1"]
        expect(page.get_by_text("did not record the advantages")).to_be_visible()


def test_reasoning_a_verdict_and_step_rewards_are_shown(page, tmp_path, vllm):
    message = {"role": "assistant", "content": "type b", "reasoning": "B is wanted."}
    vllm.reply = lambda _: completion("type b", message=message)
    (hooks := Hooks()).reward = lambda _: {"reward": 0.5, "step_rewards": [0.25]}
    with FakeJudge(lambda body: verdict(body, 8)) as judge:
        dart.run(game_config(tmp_path, vllm, *judge.settings, "judge.score_weight=1", hooks=hooks))
    with viewing(tmp_path / "run") as url:
        open_first(page, url, "")
        expect(page.locator(".said-here > .text")).to_have_text("B is wanted.")
        expect(page.locator(".judged")).to_contain_text("scored 0.8I have read it.")
        expect(page.locator(".facts").first).to_contain_text("reward 1.3env 0.5judge 0.8")
        expect(page.locator(".facts").last).to_contain_text("reward 0.25")


def test_the_warm_up_and_the_teachers_gap_stand_apart(page, tmp_path, vllm, learner):
    update = learner._update
    gaps = iter([0.9, 0.3])

    async def with_metrics(request):
        is_warmup = hasattr(request, "batches")
        metrics = {"loss": 2.5} if is_warmup else {"teacher_kl": next(gaps), "loss/mine": 7}
        return Updated((await update(request)).digest, metrics)

    learner._update = with_metrics
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "type a"}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    settings = ["warmup.data=chats.jsonl", "eval.episodes=4", "train.groups_per_update=1"]
    with FakeVllm() as teacher:
        settings += ["teacher.model=fake-model", f"teacher.urls={teacher.url}"]
        dart.run(game_config(tmp_path, vllm, *settings))
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        names = ["Before training", "After the warm-up", "Evaluation of version 3"]
        names += ["Change, in points", "Of that, RL added, in points", "Gap to the teacher"]
        expect(page.locator(".learned .figure span")).to_have_text(names)
        expect(page.locator(".learned .figure").last).to_contain_text("0.3KL in nats a token; 0.9")
        dot = page.locator(".card", has=page.locator("h2", has_text="The warm-up")).locator(".dot")
        expect(dot).to_have_attribute("data-tip", "version 1: 2.5")
        expect(page.locator(".multiples h3")).to_have_text(["loss/mine"])


def test_episodes_are_found_by_text_in_any_reply(page, tmp_path, vllm, store_setting, monkeypatch):
    monkeypatch.setenv("DART_STORE_PASSWORD", PASSWORD)
    replies = iter(["Hm.", f"Größe (.*) {MARKUP}", *["Hm."] * 14])
    vllm.reply = lambda _: completion(next(replies))
    dart.run(game_config(tmp_path, vllm, *store_setting, "env.max_concurrent=1"))
    with viewing(tmp_path / "run") as url:
        page.goto(f"{url}/episodes")
        page.get_by_label("Find in replies").fill("GRÖßE (.*) <script>")
        expect(page.locator("mark")).to_have_text(["Größe (.*) <script>"])
        page.locator("td.task a").click()
        expect(page.locator(".steps .chosen")).to_have_text("2")
        expect(page.locator(".members tbody tr")).to_have_count(4)
        page.goto(f"{url}/episodes?q=Type+a")  # only the prompt has that
        expect(page.locator("main")).to_contain_text("There is no such episode.")
        for view in ("", "timeline", "tasks", "faults", "compare"):
            page.goto(f"{url}/{view}")
            expect(page.locator("main > .view")).to_be_visible()
