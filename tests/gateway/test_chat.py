"""`agent.kind = "chat"`: verl's tables and rewards."""

import base64
import functools
import io
import json
import sys
from contextlib import suppress

import PIL.Image
import pyarrow
import pyarrow.parquet
import pytest
from support import own
from support.runs import ROOT, stored_episodes

import dart
from dart.app._parts import load_parts
from dart.cli import main
from dart.gateway.rewards._signature import RewardSignature
from dart.testing import MODEL, completion, error

REWARD = """
def compute_score(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
    is_right = solution_str.endswith(ground_truth)
    return {"score": is_right + bonus, "acc": is_right, "pred": "7", "index": extra_info["index"]}
"""


def row(index=0, source="sums", truth="4", **changes):
    return {
        "data_source": source,
        "prompt": [{"role": "system", "content": "Add."}, {"role": "user", "content": f"#{index}"}],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": truth},
        "extra_info": {"index": index},
    } | changes


def picture(width):
    file = io.BytesIO()
    PIL.Image.new("RGB", (width, 30), "red").save(file, "JPEG")
    return file.getvalue()


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def job(tmp_path, vllm, monkeypatch):
    """Write a table, a reward in a folder of its own and a config, and load that."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("dart.policy._session._RETRY_DELAYS", (0,))
    vllm.reply = lambda request: completion("It is 4")

    def write(rows, *overrides, reward=REWARD, table="train.parquet"):
        if table.endswith(".parquet"):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / table)
        else:
            (tmp_path / table).write_text("".join(json.dumps(one) + "\n" for one in rows))
        (tmp_path / "my code").mkdir(exist_ok=True)
        (tmp_path / "my code/job-reward.py").write_text(reward)
        (tmp_path / "config.toml").write_text(
            f'run.dir = "run"\ntasks.file = "{table}"\npolicy.model = "{MODEL}"\n'
            f'policy.urls = ["{vllm.url}"]\nrollout.group_size = 1\nrollout.max_attempts = 1\n'
            '[agent]\nkind = "chat"\nreward = "my code/job-reward.py:compute_score"\n'
            'reward_process = "dart"\n'
        )
        return dart.load_config(tmp_path / "config.toml", overrides)

    yield write
    sys.modules.pop("job-reward", None)


async def played(config):
    with suppress(dart.RemoteError):  # a run with only faults fails
        await dart.arun(config)
    return await stored_episodes(config)


@pytest.mark.anyio
@pytest.mark.parametrize("process", ["dart", pytest.param("auto", marks=pytest.mark.slow)])
async def test_a_verl_job_runs_with_results_by_data_source(job, vllm, process):
    rows = [row(0), row(1, truth="5"), row(2, source="other")]
    config = job(rows, f"agent.reward_process={process}", "agent.options.bonus=0.25")
    summary = await dart.arun(config)
    rates = {tag: (rate.n, rate.success_rate) for tag, rate in summary.by_tag.items()}
    assert rates == {"sums": (2, 0.5), "other": (1, 1)}
    episodes = sorted(await stored_episodes(config), key=lambda one: one.scores["index"])
    assert [one.reward for one in episodes] == [1.25, 0.25, 1.25]
    assert episodes[1].scores == {"acc": 0, "index": 1}
    prompt = [(message.role, *message.parts) for message in episodes[1].steps[0].prompt]
    assert prompt == [("system", "Add."), ("user", "#1")]
    assert len(vllm.requests) == 3


@pytest.mark.anyio
async def test_text_is_a_prompt_and_darts_parameters_work(job):
    reward = "def compute_score(task, answer, scale): return scale * (task['want'] in answer)"
    config = job([{"prompt": "<image> 2+2?", "want": "4"}], "agent.options.scale=3", reward=reward)
    [episode] = await played(config)
    assert (episode.reward, episode.ending) == (3, "finished")
    assert episode.steps[0].prompt == [dart.records.Message("user", ("<image> 2+2?",))]


@pytest.mark.anyio
async def test_a_cut_reply_is_scored_with_its_reasoning(job, vllm):
    message = {"role": "assistant", "content": "It is", "reasoning": "Two and two."}
    vllm.reply = lambda request: completion("", message=message, finish_reason="length")
    reward = (
        "async def compute_score(solution_str, ground_truth): return solution_str == ground_truth"
    )
    whole = "<think>\nTwo and two.\n</think>\n\nIt is"
    [episode] = await played(job([row(truth=whole)], reward=reward))
    assert (episode.reward, episode.ending) == (1, "max_tokens")


@pytest.mark.anyio
@pytest.mark.parametrize("broken", ["server", "reward"])
async def test_a_failure_is_a_fault_and_no_reward(job, vllm, broken):
    if broken == "server":
        vllm.reply = lambda request: error(400, "no")
    [episode] = await played(job([row(truth=None if broken == "reward" else "4")]))
    assert (episode.outcome, episode.reward) == ("fault", None)
    assert episode.fault["boundary"] == {"server": "policy", "reward": "reward"}[broken]


@pytest.mark.anyio
async def test_images_take_the_places_of_their_placeholders(job, vllm, tmp_path):
    (tmp_path / "b.jpg").write_bytes(picture(50))
    images = [{"bytes": picture(40), "path": "gone.jpg"}, {"bytes": None, "path": "b.jpg"}]
    prompt = [{"role": "user", "content": "<image>Is it wider than <image>?"}]
    [episode] = await played(job([row(prompt=prompt, images=images)]))
    parts = [getattr(part, "width", part) for part in episode.steps[0].prompt[0].parts]
    assert parts == [40, "Is it wider than ", 50, "?"]
    assert json.dumps(vllm.requests[0]).count("data:image/png;base64,") == 2


def test_the_test_table_is_held_out_and_checked(job, tmp_path):
    test = tmp_path / "test.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row(1, source="aime")]), test)
    config = job([row()], f"eval.file={test}")
    tasks = load_parts(config)[1]
    assert [(one.domain, *one.splits) for one in tasks] == [("sums", "train"), ("aime", "eval")]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row(prompt="")]), test)
    with pytest.raises(dart.ConfigError, match=r"test\.parquet: row 1: has an empty `prompt`"):
        load_parts(config)


NO_PICTURE = {"bytes": base64.b64encode(b"text").decode()}


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"question": "Hi"}, "has no `prompt`, only question"),
        (row(prompt=None), "an empty `prompt`"),
        (row(prompt=[{"role": "human", "content": "Hi"}]), "'human'"),
        (row(prompt=["Hi"]), "cannot be sent"),
        (row(reward_model={"style": "rule"}), "no `reward_model.ground_truth`"),
        (row(data_source=None), "no `data_source`"),
        (row(extra_info="text"), "`extra_info` that is no object"),
        (row(images=["a.png"]), "1 in `images`, and 0 of <image>"),
        (row(prompt="<image>", images=["a.png"]), "a.png: No such file"),
        (row(prompt="<image>", images=["http://127.0.0.1:1/a.png"]), "downloads none"),
        (row(prompt="<image>", images=[NO_PICTURE]), "no PNG, JPEG"),
        (row(prompt="<image>", images=[3]), "neither a path nor"),
        (row(videos=["a.mp4"]), "has `videos`"),
    ],
)
def test_a_bad_row_is_refused_with_its_place(job, bad, words):
    with pytest.raises(dart.ConfigError, match=r"train\.jsonl:2: ") as caught:
        load_parts(job([row(), bad], table="train.jsonl"))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("parameters", "overrides", "words"),
    [
        ("reply", [], "takes (reply), so dart cannot call it"),
        ("response, gt", [], "whose response would get the whole row"),
        ("data_sources, solution_strs, ground_truths, extra_infos", [], "or verl's (data_source,"),
        ("solution_str, ground_truth, url", [], "Set url under [agent.options]"),
        ("solution_str, method=''", ["agent.options.metod=a"], "Did you mean method?"),
        ("solution_str", ["agent.reward=gone.py:f"], "gone.py, which is no file"),
    ],
)
def test_doctor_refuses_a_reward_that_cannot_be_called(job, capsys, parameters, overrides, words):
    config = job([row()], reward=f"def compute_score({parameters}): return 0")
    settings = [part for override in overrides for part in ("--set", override)]
    assert main(["doctor", str(config.origin.file), *settings]) != 0
    assert words in " ".join("".join(capsys.readouterr()).split())


def test_a_file_from_a_package_must_be_named_as_a_module(job):
    with pytest.raises(dart.ConfigError, match="If it is part of a package"):
        load_parts(job([row()], reward="from . import gsm8k"))


def test_an_edit_of_the_rewards_file_is_noticed(job):
    assert job([row()]).origin.code != job([row()], reward=REWARD + "# edited").origin.code


def test_a_reply_needs_something_to_score_it(job):
    with pytest.raises(dart.ConfigError, match=r"agent\.reward is missing"):
        job([row()], 'agent.reward=""')
    assert load_parts(job([row()], 'agent.reward=""', "reward.episode=json:loads"))[1]


@pytest.mark.anyio
async def test_your_own_agent_can_have_verls_reward(job, monkeypatch):
    async def body(client, task):
        return (await own.ask(client, task["prompt"])).choices[0].message.content

    monkeypatch.setattr(own, "body", body)
    summary = await dart.arun(job([row()], "agent.kind=support.own:agent"))
    assert summary.by_tag["sums"].success_rate == 1


def test_try_shows_the_reply_and_its_reward(job, capsys):
    config = job([row(), row(1)])
    assert main(["try", str(config.origin.file), "--task", "2"]) == 0
    shown = capsys.readouterr().out
    assert "#1" in shown
    assert "It is 4" in shown
    assert "Reward 1" in shown


def test_the_config_in_the_docs_trains_and_evaluates(job, tmp_path, vllm, learner):
    job([row(1)], table="test.parquet")
    job([row()])
    (tmp_path / "gsm8k.py").write_text(REWARD)
    page = (ROOT / "docs/verl.md").read_text()
    (tmp_path / "config.toml").write_text(page.split("```toml")[1].split("```")[0])
    vllm.reply = lambda request: completion(str(4 + request["seed"] % 2))
    served = [f"policy.model={MODEL}", f'policy.urls=["{vllm.url}"]', "agent.reward_process=dart"]
    small = ["train.groups_per_update=2", "train.weights=lora", "eval.episodes=1"]
    summary = dart.run(dart.load_config(tmp_path / "config.toml", [*served, *small]))
    assert [one.version for one in summary.evals] == [0, 1]
    assert {one.reward for group in learner.groups for one in group} == {0, 1}


def hidden(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


def wrapped(function):
    return functools.wraps(function)(hidden(function))


class Grader:
    def __call__(self, solution_str, ground_truth):
        return solution_str, ground_truth


@pytest.mark.parametrize(
    "reward",
    [
        lambda data_source, solution_str, ground_truth, extra_info: (solution_str, ground_truth),
        lambda solution_str, ground_truth, method="strict": (solution_str, ground_truth),
        lambda ground_truth, solution_str: (solution_str, ground_truth),
        lambda *, solution_str, ground_truth, **kwargs: (solution_str, ground_truth),
        lambda solution_str, ground_truth, /: (solution_str, ground_truth),
        lambda **kwargs: (kwargs["solution_str"], kwargs["ground_truth"]),
        lambda data_source, ground_truth, **more: (more["solution_str"], ground_truth),
        lambda predict_str, ground_truth, use_boxed=True: (predict_str, ground_truth),
        lambda data_source, llm_solution, ground_truth, **kwargs: (llm_solution, ground_truth),
        hidden(lambda extra_info, solution_str, ground_truth, **_: (solution_str, ground_truth)),
        wrapped(lambda solution_str, ground_truth: (solution_str, ground_truth)),
        functools.partial(lambda key, solution_str, ground_truth: (solution_str, ground_truth), 1),
        Grader(),
        lambda task, solution_str: (solution_str, task["reward_model"]["ground_truth"]),
        lambda task, answer, **kwargs: (answer, task["reward_model"]["ground_truth"]),
    ],
)
def test_each_form_of_reward_gets_the_reply_and_the_truth(job, reward):
    arguments, keywords = RewardSignature(job([row()]), reward).arguments(row(), "reply")
    assert reward(*arguments, **keywords) == ("reply", "4")


def test_extra_info_has_what_verl_adds_even_without_the_column(job):
    signature = RewardSignature(job([row()]), lambda solution_str, extra_info: 0)
    _, keywords = signature.arguments({"prompt": "Hi"}, "reply")
    assert keywords["extra_info"] == {"num_turns": 2, "rollout_reward_scores": {}}
