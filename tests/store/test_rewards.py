"""Rewards of any scale, with their components, as the store keeps them."""

import pytest
from msgspec.structs import replace
from support.runs import game_config, stored_episodes
from test_store import AWKWARD, episode, group

from dart._support.rewards import Score
from dart.learn._pool_members import needs_pool
from dart.store import open_for_run
from dart.store._group_states import IllegalTransition

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def configure(tmp_path, store_setting):
    return lambda *settings: game_config(tmp_path, None, *store_setting, *settings)


async def complete(store, of, *episodes):
    await store.add_groups([of])
    for one in episodes:
        await store.save_episode(one)
    await store.mark_groups([of.id], "complete")


async def test_components_step_rewards_and_the_verdict_come_back(configure):
    parts = {"scores": {AWKWARD: -0.5, "a": 1.0, "A": 2.0}, "step_rewards": [0.25, -1.0]}
    played = [replace(episode(0, -0.75), verdict=AWKWARD, **parts), episode(1)]
    async with open_for_run(configure()) as (store, _):
        await complete(store, group(), episode(0, None), *played)
    assert await stored_episodes(configure()) == played


async def test_a_group_is_rescored_once(configure):
    won = replace(episode(0, 1.0), scores={"old": 1.0}, verdict="Good.")
    lost = episode(1, 0.0)
    scores = {won.id: Score(-1.0), lost.id: Score(2.0, {"rank": 1.0}, [0.5, 0.5])}
    async with open_for_run(configure()) as (store, _):
        await complete(store, group(), won, lost)
        await store.rescore_group("g", scores, "ready")
        await store.rescore_group("g", {won.id: Score(7.0)}, "ready")
        assert await store.scored_episodes("g") == [
            replace(won, reward=-1.0, scores={}),
            replace(lost, reward=2.0, scores={"rank": 1.0}, step_rewards=[0.5, 0.5]),
        ]
        [ready] = await store.waiting("ready")
        assert (ready.lowest_reward, ready.highest_reward) == (-1, 2)
        assert await store.history.successes(won.task_id) == [lost.id]


async def test_a_refused_move_rescores_nothing(configure):
    async with open_for_run(configure()) as (store, _):
        await complete(store, group(), played := episode(0, 1.0))
        with pytest.raises(IllegalTransition):
            await store.rescore_group("g", {played.id: Score(5.0)}, "trained")
        assert await store.scored_episodes("g") == [played]


async def test_the_pool_follows_success_at_through_resumes(configure):
    played = [episode(0, -2.0), episode(1, 0.5), episode(2, 1.0), episode(3, None)]
    async with open_for_run(configure("rollout.success_at=-1")) as (store, _):
        await complete(store, group(), *played)
        assert await store.history.successes(AWKWARD) == ["g-2", "g-1"]
    for success_at, successes in ((1, ["g-2"]), (-2, ["g-2", "g-1", "g-0"]), (3, [])):
        async with open_for_run(configure(f"rollout.success_at={success_at}")) as (store, _):
            assert await store.history.successes(AWKWARD) == successes


@pytest.mark.parametrize(("success_at", "needs", "offers"), [(-3, False, 2), (-1, True, 1)])
async def test_success_at_says_who_needs_the_pool_and_what_it_offers(
    configure, success_at, needs, offers
):
    config = configure(f"rollout.success_at={success_at}")
    async with open_for_run(config) as (store, _):
        await complete(store, group(), episode(0, -2.0), episode(1, -5.0))
        for reward in (-2, 0):
            await store.history.add_imported(f"imported{reward}", "other", "folder", reward, [])
        [stats] = await store.waiting("complete")
        assert needs_pool(stats, replace(config.data, pool=True)) == needs
        assert len(await store.history.successes("other")) == offers
