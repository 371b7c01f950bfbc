"""`store.keep_gib` bounds screenshots and steps, and takes nothing that is still needed."""

import itertools
import json

import anyio
import pytest
from msgspec.structs import replace
from support.fake_env import Hooks
from support.runs import game_config, png, stored_episodes
from test_store import version

import dart
from dart.learn._batches import Batcher
from dart.learn._group_filter import GroupFilter
from dart.learn._requests import Update
from dart.records import Episode, Group, Message, Sample, Step
from dart.report import export_dart_gui, export_rows
from dart.store import RunFolder, open_for_reading, open_for_run
from dart.store._blob_pins import BlobPins

pytestmark = pytest.mark.anyio
KIB = 1 / 2**20


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def config(tmp_path, store_setting):
    settings = ["store.keep_gib=1", "train.groups_per_update=1", "data.pool=true"]
    return game_config(tmp_path, None, *store_setting, *settings)


WAYS_TO = {"open": [], "complete": ["complete"], "ready": ["complete", "ready"]}


class Player:
    """Each episode is a group of its own, and by default has a screenshot of its own."""

    def __init__(self, store):
        self.store, self._clock = store, itertools.count()

    def image(self, number):
        return RunFolder(self.store.folder.path).save_image(png((number, 0, 0)))

    async def begin(self, name, split="train"):
        await self.store.add_groups([Group(id=name, split=split, task_id="t", seed=0, size=1)])
        facts = {"task_id": "t", "split": split, "group_id": name, "member": 0, "seed": 0}
        await self.store.save_episode(
            one := Episode(id=name, started_at=next(self._clock), **facts)
        )
        return one

    async def end(self, episode, image, state="trained", reward=0.0):
        sampled = {"token_ids": [1], "logprobs": [-1.0], "prompt_token_ids": [2] * 500}
        facts = {"reply": "a", "policy_version": 0, "finish_reason": "stop", **sampled}
        step = Step(
            started_at=1, ended_at=2, prompt=[Message("user", (image,))], screenshot=image, **facts
        )
        await self.store.save_episode(
            replace(episode, outcome="scored", reward=reward, steps=[step])
        )
        for following in WAYS_TO.get(state, ["complete", "ready", state]):
            await self.store.mark_groups([episode.id], following)

    async def play(self, name, state="trained", reward=0.0, image=None, split="train"):
        episode = await self.begin(name, split)
        await self.end(episode, self.image(image or episode.started_at), state, reward)

    async def prune(self, down_to=0):
        return await self.store.pruner.prune(down_to, training=True, pooling=True)


async def whole(reader):
    """The episodes that have their steps. Their screenshots must be there."""
    await reader.each_episode((episodes := []).append)
    assert all(one.pruned == (not one.steps) for one in episodes if one.outcome == "scored")
    for step in (step for one in episodes for step in one.steps):
        assert reader.folder.image_path(step.screenshot.sha256).exists()
    return [one.id for one in episodes if one.steps]


async def test_only_what_is_needed_survives_and_no_figure_changes(config):
    async with open_for_run(config) as (store, reader):
        player = Player(store)
        for state in ("open", "complete", "ready", "trained", "stale", "no_signal"):
            image = 200 if state in ("ready", "stale") else None
            await player.play(state, "ready" if state == "trained" else state, image=image)
        for number in range(10):
            await player.play(f"won{number}", reward=1.0)
        await player.play("held-out", "complete", 1.0, split="eval")
        imported, _orphan = player.image(201), player.image(202)
        await store.history.add_imported("i", "t", "", 1.0, [Sample([1], [2], images=[imported])])
        await store.add_version(version(1), ["trained"])

        async def figures():
            spans = sorted(await reader.spans(), key=repr)
            offers, recent = await store.history.successes("t"), await store.history.recent(99)
            return await reader.summary(), spans, offers, recent, await store.waiting("ready")

        before = await figures()
        assert (await player.prune()).episodes == 6
        assert await figures() == before
        needed = ["open", "complete", "ready", *(f"won{number}" for number in range(2, 10))]
        assert await whole(reader) == needed
        assert len(left := store.folder.image_sizes()) == len(needed) + 1
        assert imported.sha256 in left


async def test_the_oldest_go_first_and_only_as_many_as_must(config):
    async with open_for_run(config) as (store, reader):
        player = Player(store)
        for name in "edcba":
            await player.play(name)
        untouched = await player.prune(10**9)
        assert (await player.prune(untouched.bytes_left * 0.7)).episodes == 2
        assert (untouched.episodes, await whole(reader)) == (0, list("cba"))


async def test_a_running_episode_keeps_its_screenshots(config, monkeypatch):
    delete = BlobPins.delete_unless_saved

    def save_at_the_last_moment(pins, paths):
        if any(path.stem == shared.sha256 for path in paths):
            player.image(100)
        delete(pins, paths)

    async with open_for_run(config) as (store, reader):
        player = Player(store)
        await player.play("old", image=100)
        shared = player.image(100)
        first, second = await player.begin("first"), await player.begin("second")
        own = player.image(101)
        monkeypatch.setattr(BlobPins, "delete_unless_saved", save_at_the_last_moment)
        await player.prune()
        monkeypatch.setattr(BlobPins, "delete_unless_saved", delete)
        await player.prune()
        await player.end(first, own)
        await player.end(second, shared)
        assert await whole(reader) == ["first", "second"]
        await player.prune()
        assert store.folder.image_sizes() == {}


async def test_a_success_in_an_update_stays_when_newer_ones_displace_it(config):
    async with open_for_run(config) as (store, reader):
        player = Player(store)
        await player.play("lent", reward=1.0)
        await player.play("lost", "ready")
        batcher = Batcher(config, store, GroupFilter(config, store), None)
        batch = await batcher.next_batch(0)
        assert batch.pooled == {"lost": "lent"}
        for number in range(8):
            await player.play(f"won{number}", reward=1.0)
        assert (await player.prune()).episodes == 0
        batcher.release(batch)
        await batcher.next_batch(0)
        await player.prune()
        assert "lent" not in await whole(reader)


async def test_a_crash_between_rows_and_files_is_made_good(config, monkeypatch):
    def crash(_, paths):
        if paths:
            raise SystemError

    async with open_for_run(config) as (store, _):
        await (player := Player(store)).play("old")
        with monkeypatch.context() as patch, pytest.raises(SystemError):
            patch.setattr(BlobPins, "delete_unless_saved", crash)
            await player.prune()
    async with open_for_run(config) as (store, reader):
        assert (await whole(reader), len(store.folder.image_sizes())) == ([], 1)
        await Player(store).prune()
        assert store.folder.image_sizes() == {}


class Changing(Hooks):
    async def on_open(self, task, seed):
        self.screenshot = png((len(self.opened) % 256, 1, 1))


def events(config, kind):
    logged = map(json.loads, (config.run.dir / "logs" / "dart.jsonl").read_text().splitlines())
    return [event for event in logged if event["event"] == kind]


@pytest.mark.slow
async def test_a_run_trains_under_a_limit_below_its_needs(tmp_path, vllm, learner, store_setting):
    call, shown = learner.call, []

    async def read_screenshots_last(request, reply, *, timeout):
        answer = await call(request, reply, timeout=timeout)
        for one in itertools.chain(*request.groups) if isinstance(request, Update) else ():
            [[image]] = [sample.images for sample in one.samples]
            shown.append(await anyio.Path(folder.image_path(image.sha256)).exists())
        return answer

    learner.call = read_screenshots_last
    settings = ["env.observe=screenshot", "rollout.passes=4", "eval.episodes=2", "data.pool=true"]
    settings += [*store_setting, "train.groups_per_update=1", f"store.keep_gib={KIB}"]
    config = game_config(tmp_path, vllm, *settings, hooks=Changing())
    folder = RunFolder(config.run.dir)
    summary = await dart.arun(config)
    assert (summary.state, summary.incidents, set(shown)) == ("finished", [], {True})
    assert any(one.pruned for one in await stored_episodes(config))
    [warning] = events(config, "over_limit")
    assert "store.keep_gib" in warning["message"]


@pytest.mark.slow
async def test_what_was_pruned_is_never_passed_off_as_whole(tmp_path, vllm, learner, capsys):
    def configure(*more):
        settings = ["env.observe=screenshot", "rollout.passes=5", "eval.episodes=0"]
        return game_config(tmp_path, vllm, *settings, *more, hooks=Changing())

    await dart.arun(config := configure(f"store.keep_gib={8 * KIB}", "env.max_concurrent=1"))
    episodes = await stored_episodes(config)
    pruned = [one for one in episodes if one.pruned]
    assert 20 < len(pruned) < len(episodes) == 40
    async with open_for_reading(config.run.dir) as reader:
        await export_rows(reader, tmp_path / "out.jsonl")
        assert await export_dart_gui(reader, tmp_path / "folders") == 40 - len(pruned)
    assert f"Left out {len(pruned)} episodes" in capsys.readouterr().err
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["pruned"], first["steps"], first["outcome"]) == (True, [], "scored")

    training = ["train.groups_per_update=1", "train.max_staleness=99", "data.pool=true"]
    await dart.arun(
        other := configure(*training, "train.max_updates=1", "run.dir=other", "data.pool_from=run")
    )
    lost = sum(one.reward == 1 for one in pruned)
    assert f"{lost} were pruned" in events(other, "pool")[0]["message"]
    assert len(learner.tokenized) == sum(one.reward == 1 for one in episodes) - lost

    summary = await dart.arun(configure(*training))
    assert summary.groups["pruned"] == len({one.group_id for one in pruned})
    assert all(one.samples for group in learner.groups for one in group)
