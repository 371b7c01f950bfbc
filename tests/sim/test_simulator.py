"""Fault seeds, and a planted bug for each invariant."""

import os
import subprocess
import sys
from dataclasses import replace
from typing import get_args

import msgspec
import pytest

from dart.actors import LeasePool
from dart.envs.osworld._host import Host
from dart.learn import _drop_stale, _group_filter
from dart.policy._replica import Replica
from dart.rollout import _env_player, _groups, _scheduler
from dart.rollout._admission import Admission
from dart.sim._audit import Invariant
from dart.sim._scenario import Outage, Trouble
from dart.sim._seeds import random_scenario
from dart.sim._simulation import simulate
from dart.store import Store


@pytest.fixture(autouse=True)
def quick_retries():
    """Virtual time makes the real waits free."""


@pytest.mark.parametrize(
    "seed",
    [
        *range(3),
        1746,  # one episode runs out of files 20 times
        1766,  # an emulator server restarts between two requests
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 30)),
    ],
)
def test_a_fault_seed_keeps_every_invariant(seed):
    assert simulate(random_scenario(seed)).violations == []


def test_a_sampler_that_chooses_only_the_broken_task_rightly_fails_the_run():
    verdict = simulate(random_scenario(2333))
    assert (verdict.violations, verdict.rewards) == ([], {})


@pytest.mark.slow
def test_a_seed_replays_in_another_process():
    lines = []
    simulate(random_scenario(3), lines.append)
    replay = subprocess.run(
        [sys.executable, "-m", "dart.sim", "--replay", "3"],
        env=os.environ | {"PYTHONHASHSEED": "77"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert any(" ! " in line for line in lines)
    assert replay.stdout.splitlines()[:-2] == lines


def scenario(chances=None, **settings):
    """Three tasks, in groups of three, with an update for each group."""
    base = random_scenario(0)
    config = msgspec.to_builtins(base.config, enc_hook=str)
    del config["run"], config["osworld"], config["origin"]
    config["tasks"]["names"] = ["a", "b", "c"]
    config["env"] |= {"urls": ["http://vms"], "max_concurrent": 6, "max_starting": 6}
    config["rollout"] |= {"group_size": 3, "passes": 2, "max_attempts": 20}
    config["train"] = {"groups_per_update": 1, "keep_checkpoints": 2}
    config["eval"], config["data"] = {"episodes": 0}, {}
    for key, value in settings.items():
        section, name = key.split("__")
        config[section][name] = value
    return replace(
        base,
        config=msgspec.convert(config, type(base.config)),
        workload=replace(base.workload, signal=1),
        quota=4,
        trouble=Trouble(chances=chances or {}),
        time_limit=1000,
    )


def retry_a_scored_episode(patch):
    record = _groups.GroupTracker._record_score

    async def again(self, request, episode):
        if not request.excused:
            request.excused = 1
            return self._queues["train"].append(request)
        await record(self, request, episode)

    patch.setattr(_groups.GroupTracker, "_record_score", again)
    return scenario()


def take_nan_for_zero(patch):
    read_score = _env_player.read_score
    patch.setattr(
        _env_player, "read_score", lambda given: read_score(given if given == given else 0)
    )
    return scenario({"grader_nan": 0.3})


def forget_what_a_version_consumed(patch):
    add = Store.add_version
    patch.setattr(Store, "add_version", lambda self, version, *_: add(self, version, []))
    return scenario()


def report_a_score_that_is_not_stored(patch):
    save = Store.save_episode

    async def lose_one(self, episode):
        if episode.member or episode.outcome == "running":
            await save(self, episode)

    patch.setattr(Store, "save_episode", lose_one)
    return scenario()


def drop_every_group(patch):
    patch.setattr(_group_filter, "rewards_differ", lambda group: False)
    return scenario()


def count_the_machines_faults_as_attempts(patch):
    patch.setattr(_scheduler, "is_machines_fault", lambda fault: False)
    return scenario({"out_of_files": 0.1}, rollout__max_attempts=1)


def never_doubt_a_server(patch):
    patch.setattr(Replica, "doubt", lambda self: None)
    hang = Outage("model_hangs", "model-0", start=5, end=1000)
    two_servers = scenario(policy__urls=["http://model-0", "http://model-1"])
    return replace(two_servers, trouble=Trouble(outages=[hang]))


def ignore_the_quota(patch):
    async def refresh(self):
        self.capacity = 100

    patch.setattr(Host, "refresh", refresh)
    return scenario()


def one_model_slot_too_many(patch):
    patch.setattr("dart.policy._policy.LeasePool", lambda capacity: LeasePool(capacity + 1))
    return scenario(policy__max_concurrent=1)


def train_on_old_groups(patch):
    patch.setattr(_drop_stale, "is_stale", lambda **_: False)
    patch.setattr(Admission, "_within_pace", lambda *_: True)
    return scenario(train__max_staleness=0)


def forget_a_start_whose_answer_was_lost(patch):
    patch.setattr(Host, "_lost_starts", lambda self: [])
    return replace(scenario({"start_answer_lost": 0.25}), quota=40)


def wait_for_a_full_last_batch(patch):
    async def do_nothing(self):
        pass

    patch.setattr(Store, "start_draining", do_nothing)
    return scenario(train__groups_per_update=4)


PLANTED = {
    "one outcome": retry_a_scored_episode,
    "no fault is scored": take_nan_for_zero,
    "consumed once": forget_what_a_version_consumed,
    "nothing is lost": report_a_score_that_is_not_stored,
    "fair drops": drop_every_group,
    "fair blame": count_the_machines_faults_as_attempts,
    "hung servers": never_doubt_a_server,
    "quota": ignore_the_quota,
    "concurrency": one_model_slot_too_many,
    "staleness": train_on_old_groups,
    "no leak": forget_a_start_whose_answer_was_lost,
    "the run ends": wait_for_a_full_last_batch,
}


@pytest.mark.slow
@pytest.mark.parametrize("invariant", get_args(Invariant))
def test_a_planted_bug_is_caught(invariant):
    with pytest.MonkeyPatch.context() as patch:
        troubled = PLANTED[invariant](patch)
        assert simulate(troubled).violations[0].invariant == invariant
    assert simulate(troubled).violations == []


def test_a_cut_off_screenshot_that_passes_is_caught(monkeypatch):
    monkeypatch.setattr("dart._support.images.png_flaw", lambda data: "")
    verdict = simulate(scenario({"screenshot_cut": 0.3}, env__observe="screenshot"))
    assert verdict.violations[0].invariant == "no fault is scored"


def test_a_suspension_that_goes_unnoticed_is_caught(monkeypatch):
    suspended = scenario({"suspended": 0.2}, rollout__max_attempts=1, rollout__passes=1)
    verdict = simulate(suspended)
    assert (verdict.violations, len(verdict.rewards)) == ([], 9)
    monkeypatch.setattr("dart.rollout._machine.STALL_SECONDS", 1000)
    assert simulate(suspended).violations[0].invariant == "no fault is scored"


@pytest.mark.slow
def test_retries_leave_a_seeded_policys_rewards_as_they_were():
    calm = scenario(rollout__passes=6)
    calm = replace(calm, config=msgspec.structs.replace(calm.config, train=None))
    chances = {"vm_dies": 0.07, "grader_raises": 0.08, "abort": 0.1}
    troubled = simulate(replace(calm, trouble=Trouble(chances=chances)))
    assert troubled.faults / (troubled.faults + len(troubled.rewards)) > 0.15
    assert troubled.rewards == simulate(calm).rewards
    assert len(set(troubled.rewards.values())) == 54
