"""The banner names a planted cause. Simulated runs use the real scheduler and VM leases."""

import shutil
import time

import anyio
import msgspec
import pytest
from playwright.sync_api import expect
from support import own
from support.judging import FakeJudge, likes_b
from support.own import ask, own_config
from support.runs import game_config
from support.viewing import viewing

import dart
from dart.config import Config
from dart.sim._scenario import LogNormal, Outage, Scenario, Trouble, Workload
from dart.sim._simulation import play
from dart.testing import FakeVllm, completion

USUAL_SECONDS = dict.fromkeys(("boot", "setup", "generate", "act", "score", "stop", "update"), 1)
PLANTED = {
    "learner": ({"update": 120}, "The learner is the bottleneck", "train.gpus"),
    "generation": ({"generate": 20}, "The model server is the bottleneck", "policy.urls"),
    "slots": ({"generate": 5, "calls": 1}, "Model slots are the", "policy.max_concurrent"),
    "quota": ({"quota": 2}, "it allows 2 VMs at once, and env.max_concurrent asks for 8", "quota"),
    "quota-slow-model": ({"quota": 2, "generate": 20}, "The VM quota is the bottleneck", "quota"),
    "boots": ({"boot": 40}, "Starting environments is the bottleneck", "env.max_concurrent"),
    "boot-queue": ({"boot": 10, "starting": 1}, "a turn to boot", "env.max_starting"),
    "outage": ({"down": "model_503"}, "An outage is the bottleneck", "for the policy"),
    "vm-outage": ({"down": "emulator_down"}, "An outage is the bottleneck", "the environment"),
    "publishing": ({"publish": 90}, "Loading new weights is the", "train.groups_per_update"),
}


def simulate(folder, seed, quota=8, calls=8, starting=8, down="", publish=0.2, **seconds):
    settings = {
        "tasks": {"names": ["one", "two", "three", "four"]},
        "env": {"kind": "simulated", "urls": ["http://vms"], "token": "token"},
        "policy": {"model": "simulated", "urls": ["http://model"], "max_concurrent": calls},
        "rollout": {"group_size": 4, "max_steps": 3, "passes": 4},
        "train": {"groups_per_update": 2, "max_staleness": 2},
        "eval": {"episodes": 0},
    }
    settings["env"] |= {"max_concurrent": 8, "max_starting": starting}
    times = {name: LogNormal(median, 0.3) for name, median in (USUAL_SECONDS | seconds).items()}
    workload = Workload(**times, publish=LogNormal(publish), steps=[2, 3], server_calls=4)
    target = "model" if down == "model_503" else "vms"
    scenario = Scenario(
        config=msgspec.convert(settings, Config),
        workload=workload,
        quota=quota,
        seed=seed,
        trouble=Trouble(outages=[Outage(down, target, 30, 230)] if down else []),
    )
    verdict, state = play(scenario)
    assert verdict.violations == []
    shutil.copytree(state.config.run.dir, folder)


def test_the_banner_names_each_planted_cause_and_its_setting(page, tmp_path):
    for seed, (name, (planted, _, _)) in enumerate(PLANTED.items()):
        simulate(tmp_path / name, seed, **planted)
    with viewing(tmp_path) as url:
        for name, (_, cause, setting) in PLANTED.items():
            page.goto(f"{url}/run/{name}")
            said = page.locator(".verdict").text_content()
            assert cause in said and setting in said, (name, said)
        page.goto(f"{url}/run/outage/timeline?span=1000")
        expect(page.locator(".lane .tone-paused")).to_have_count(1)


@pytest.mark.parametrize("blocks", [True, False])
def test_a_function_agent_is_named_whether_it_blocks_or_waits(
    page, tmp_path, vllm, monkeypatch, blocks
):
    async def body(client, _):
        await ask(client)
        time.sleep(0.3) if blocks else await anyio.sleep(1)  # noqa: ASYNC251 - that is the fault
        await ask(client)
        return 1

    monkeypatch.setattr(own, "body", body)
    dart.run(own_config(tmp_path, vllm, f"rollout.group_size={16 if blocks else 2}"))
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        said = page.locator(".verdict").text_content()
    assert said.startswith("The agent is the bottleneck")
    assert ("event loop" in said) == blocks
    assert "in place of the command" not in said


def test_a_slow_judge_is_named(page, tmp_path, vllm):
    with FakeJudge(lambda body: time.sleep(0.15) or likes_b(body)) as judge:
        dart.run(game_config(tmp_path, vllm, *judge.settings, "judge.max_concurrent=1"))
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        expect(page.locator(".verdict")).to_contain_text("Raise judge.max_concurrent")


def test_calls_of_one_episode_that_wait_for_a_slot_are_seen(page, tmp_path, vllm, monkeypatch):
    async def body(client, _):
        async with anyio.create_task_group() as calls:
            for _ in range(6):
                calls.start_soon(ask, client)
        return 1

    monkeypatch.setattr(own, "body", body)
    vllm.reply = lambda _: time.sleep(0.15) or completion("Hi")
    settings = "policy.max_concurrent=1", "env.max_concurrent=1", "rollout.max_steps=6"
    dart.run(own_config(tmp_path, vllm, *settings))
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        expect(page.locator(".verdict")).to_contain_text("Raise policy.max_concurrent from 1")


def test_a_slow_teacher_is_not_blamed_on_the_model_server(page, tmp_path, vllm, learner):
    settings = ["eval.episodes=0", "train.groups_per_update=1", "train.max_staleness=0"]
    with FakeVllm() as teacher:
        teacher.score = lambda tokens: time.sleep(0.25) or [-1.0] * len(tokens)
        settings += ["teacher.model=fake-model", f"teacher.urls={teacher.url}"]
        dart.run(game_config(tmp_path, vllm, *settings, "teacher.max_concurrent=1"))
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        expect(page.locator(".verdict b")).to_contain_text("cannot tell")
        expect(page.locator(".verdict")).to_contain_text("teacher.max_concurrent")
