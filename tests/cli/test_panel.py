"""The terminal's phase, trend and time left."""

from dataclasses import replace

import pytest
from rich.console import Console
from support.runs import game_config

from dart import app
from dart.actors import Fault, LeaseStatistics, describe
from dart.cli._panel import TimeLeft
from dart.cli._terminal import View
from dart.records import Counts, Event
from dart.rollout._trend import Trend
from dart.testing import completion

IDLE = LeaseStatistics(4, 0, 0)
PROGRESS = app.Progress(0, Counts(), (), 0, IDLE, IDLE)


def panel_of(view, progress):
    with (console := Console(width=200)).capture() as panel:
        console.print(view._panel(progress))
    return " ".join(panel.get().split())


def test_a_trend_keeps_exact_means_however_long_the_run():
    trend = Trend()
    for reward in range(1000):
        trend.add(reward)
    assert trend.means() == pytest.approx([31.5 + 64 * n for n in range(15)])


def test_the_panel_draws_the_trend():
    shown = panel_of(View(), replace(PROGRESS, trend=(-1, 0, 0.75)))
    assert "Trend ▁▅█ training reward from -1 to 0.75 since this start" in shown


def test_partial_rewards_do_not_read_as_a_success_rate_of_0():
    partial = replace(PROGRESS, recent_successes=(False,) * 9, success_is_defined=False)
    assert "Success not defined" in panel_of(View(), partial)
    assert "Success 0% of" in panel_of(View(), replace(partial, success_is_defined=True))


def test_the_time_left_counts_neither_the_warm_up_nor_a_pause():
    left = TimeLeft()
    left.note(0, replace(PROGRESS, warmup=0), is_paused=False)
    left.note(100, replace(PROGRESS, warmup=0.25), is_paused=False)
    assert left.seconds() == 300
    left.note(400, PROGRESS, is_paused=False)
    assert left.seconds() is None
    left.note(900, PROGRESS, is_paused=True)
    left.note(910, replace(PROGRESS, done=0.2), is_paused=False)
    assert left.seconds() == pytest.approx(40)


def test_an_outage_is_the_phase_until_it_is_over():
    view = View()
    view.hear(Event("outage", 0, "warning", "", {"error": describe(Fault("x", boundary="judge"))}))
    assert "while the judge is down" in panel_of(view, PROGRESS)
    view.hear(Event("recovered", 1, "info", "", {"boundary": "judge"}))
    assert "paused" not in panel_of(view, PROGRESS)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_phase_follows_a_run(tmp_path, vllm, learner, anyio_backend):
    view = View()
    phases = []
    shares = []

    def note_phase():
        shares.append(view._progress().done)
        phases.append(view._line(view._progress()).split(" | ")[1])

    vllm.reply = lambda _: note_phase() or completion("type a")
    learner.unused = lambda _: note_phase() or {}
    settings = "train.max_updates=1", "data.drop_no_signal=false", "eval.episodes=1"
    long = "env.max_concurrent=1", "rollout.passes=1000", "train.groups_per_update=2"
    await app.run_observed(game_config(tmp_path, vllm, *settings, *long), view)
    expected = ["evaluating version 0", "sampling", "training", "evaluating version 1"]
    assert list(dict.fromkeys(phases)) == expected
    assert shares == sorted(shares)  # the last evaluation was counted from the start
    assert shares[1] == 0.1  # by max_updates, and not by the passes
    assert view._progress().done == 1
