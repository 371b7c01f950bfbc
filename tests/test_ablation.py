"""The measure of `python -m bench.ablation`: its exact success rates, and its table."""

import random

import pytest

from bench.ablation._model import route_success
from bench.ablation._run import Point, Result
from bench.ablation._table import format_table
from bench.ablation.task import DOORS, EFFECTS, ROUTES, Walk
from dart.records import Action

pytestmark = pytest.mark.slow  # it loads torch


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("route", ["route1a", "route3b", "route6c"])
async def test_the_exact_success_is_that_of_played_episodes(route, anyio_backend):
    chances = {"open": 0.5, "locked": 0.2, "trap": 0.05}
    policy = {
        (route, sign): {door: chances[effect] for door, effect in EFFECTS[sign].items()}
        for sign in ROUTES[route]
    }
    rng = random.Random(0)
    won = 0
    for _ in range(4000):
        walk = Walk(route, rng.sample(ROUTES[route], len(ROUTES[route])))
        for _ in range(9):
            doors = policy[tuple((await walk.observe()).text.split())]
            (door,) = rng.choices(DOORS, [doors[door] for door in DOORS])
            if await walk.act(Action("type", text=door)):
                break
        won += await walk.score("done")
    assert route_success(route, policy, max_steps=9) == pytest.approx(won / 4000, abs=0.02)


def test_the_table_pairs_seeds_and_names_a_run_that_never_gets_there():
    def runs(*episodes):
        curves = [[Point(0.1, 0, 0), Point(0.8, count, 3 * count)] for count in episodes]
        return {seed: Result(curve, {"trained": 1}) for seed, curve in enumerate(curves)}

    results = {"defaults": runs(200, 800), "half": runs(100, 400), "slow": runs(400, 1001)}
    *_, half, slow = format_table(results, level=0.7, budget=1000).splitlines()
    assert "| 2 of 2 | 100, 400 | 200 (" in half
    assert "| 0.50 (0.50 to 0.50) | 600 |" in half
    assert "| 1 of 2 | 400, never | at least 632 (" in slow
