"""A checkpoint of full weights is written while the next update is under way."""

import threading

import anyio
import pytest
from support.learners import random_groups, trainer
from support.runs import game_config, stored_summary

import dart
from dart.learn._requests import AwaitSave, DiskFull, Update, Updated
from dart.learn.trainer import _checkpoint

pytestmark = pytest.mark.anyio


def test_the_next_update_computes_meanwhile_and_spoils_nothing(tiny_model, tmp_path, monkeypatch):
    unbroken = trainer(tiny_model, weights="full")
    expected = [unbroken.update(Update(random_groups(n), str(tmp_path / f"a{n}"))) for n in (1, 2)]

    has_computed = threading.Event()
    save_state = _checkpoint.save_state

    def slow_save(*arguments):
        assert has_computed.wait(60)
        save_state(*arguments)

    monkeypatch.setattr(_checkpoint, "save_state", slow_save)
    learner = trainer(tiny_model, weights="full")
    first = str(tmp_path / "b1")
    assert learner.update(Update(random_groups(1), first, saves_later=True)).is_saving
    assert not (tmp_path / "b1").exists()
    learner._parameters[0].register_hook(lambda gradient: has_computed.set())
    asking = threading.Thread(target=learner.saving[first].finish)
    asking.start()
    assert (
        learner.update(Update(random_groups(2), str(tmp_path / "b2"))).digest == expected[1].digest
    )
    asking.join()

    assert learner.saving[first].finish() == expected[0].digest
    resumed = trainer(tiny_model, first, weights="full")
    assert (
        resumed.update(Update(random_groups(2), str(tmp_path / "c"))).digest == expected[1].digest
    )


class SlowDisk:
    """Has a fake learner answer at once, and finish a checkpoint only after the next update."""

    def __init__(self, learner, monkeypatch, failures=()):
        self.events = []
        self._call = learner.call
        self._failures = list(failures)
        self._digests = {}
        self._updated = anyio.Event()
        monkeypatch.setattr(learner, "call", self.call)

    async def call(self, request, reply, *, timeout):
        if isinstance(request, AwaitSave):
            with anyio.move_on_after(0.5):
                await self._updated.wait()
            if self._failures:
                raise self._failures.pop()
            self.events.append(f"saved {request.checkpoint[-1]}")
            return self._digests[request.checkpoint]
        answer = await self._call(request, reply, timeout=timeout)
        if not isinstance(request, Update):
            return answer
        assert request.saves_later
        self.events.append(f"updated {request.checkpoint[-1]}")
        self._digests[request.checkpoint] = answer.digest
        self._updated.set()
        self._updated = anyio.Event()
        return Updated("", {}, is_saving=True)


def three_updates(folder, vllm):
    settings = ["train.weights=full", "train.groups_per_update=1", "data.drop_no_signal=false"]
    settings += ["tasks.names=a,b,c", "eval.episodes=0", "run.outage_timeout=4"]
    return game_config(folder, vllm, *settings)


@pytest.mark.slow
async def test_versions_are_recorded_in_order_once_whole(tmp_path, vllm, learner, monkeypatch):
    disk = SlowDisk(learner, monkeypatch)
    summary = await dart.arun(three_updates(tmp_path, vllm))
    assert disk.events == ["updated 1", "updated 2", "saved 1", "updated 3", "saved 2", "saved 3"]
    assert (summary.policy_version, summary.groups) == (3, {"trained": 3})
    assert len({one.id for group in learner.groups for one in group}) == 12


@pytest.mark.slow
async def test_a_failed_save_loses_no_group(tmp_path, vllm, learner, monkeypatch):
    SlowDisk(learner, monkeypatch, [DiskFull("no room")])
    config = three_updates(tmp_path, vllm)
    await dart.arun(config)
    summary = await stored_summary(config)
    assert (summary.policy_version, summary.groups) == (3, {"trained": 3})
    assert learner.loaded == [None, None]
