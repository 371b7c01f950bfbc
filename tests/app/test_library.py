"""A run inside somebody else's program."""

import asyncio
import logging
import signal
import sys

import pytest
import structlog
from support.runs import game_config, stored_summary

import dart
from dart.testing import error


def host_state():
    handlers = [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    return handlers, [*logging.root.handlers], logging.root.level, structlog.is_configured()


@pytest.mark.anyio
async def test_events_arrive_and_the_host_is_left_alone(tmp_path, vllm, capfd):
    before, kinds = host_state(), []
    async with dart.open_run(game_config(tmp_path, vllm)) as run:
        async for event in run:
            kinds.append(event.kind)
            assert host_state() == before
        summary = await run.result()
    assert (kinds[0], kinds.count("scored"), kinds[-1]) == ("run", 8, "ended")
    assert (summary.episodes.scored, capfd.readouterr()) == (8, ("", ""))


@pytest.mark.slow
@pytest.mark.anyio
async def test_leaving_the_block_stops_the_run_and_it_resumes(tmp_path, vllm):
    config = game_config(tmp_path, vllm, "env.max_concurrent=1", "env.options.seconds=0.1")
    async with dart.open_run(config) as run:
        async for event in run:
            if event.kind == "scored":
                break
    stopped = await stored_summary(config)
    assert (stopped.state, stopped.episodes.running) == ("interrupted", 0)
    assert (await dart.arun(config)).episodes.scored == 8


def test_an_asyncio_task_is_cancelled_cleanly(tmp_path, vllm):
    config = game_config(tmp_path, vllm, "env.max_concurrent=2", "env.options.seconds=0.1")

    async def main():
        def cancel(event):
            if event.kind == "scored":
                task.cancel()

        with pytest.raises(asyncio.CancelledError):
            await (task := asyncio.create_task(dart.arun(config, on_event=cancel)))
        return await stored_summary(config)

    stopped = asyncio.run(main())
    assert (stopped.state, stopped.episodes.running) == ("interrupted", 0)


def test_run_works_where_a_loop_is_running_as_in_a_notebook(tmp_path, vllm):
    async def cell():
        return dart.run(game_config(tmp_path, vllm), on_event=events.append)

    events = []
    assert asyncio.run(cell()).episodes.scored == 8
    assert events[-1].data["state"] == "finished"


def test_an_interrupt_stops_run_cleanly(tmp_path, vllm, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt(event):
        if event.kind == "scored" and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))

    sent, config = [], game_config(tmp_path, vllm, "env.max_concurrent=1", "env.options.seconds=1")
    with pytest.raises(KeyboardInterrupt):
        dart.run(config, on_event=interrupt)
    assert asyncio.run(stored_summary(config)).state == "interrupted"


def test_the_error_of_a_failed_run_shows_its_cause(tmp_path, vllm):
    vllm.reply = lambda _: error(400, "bad template")
    with pytest.raises(dart.RemoteError, match=r"Caused by .* bad template"):
        dart.run(game_config(tmp_path, vllm, "rollout.max_attempts=1"))


def test_errors_reach_the_caller_unwrapped(tmp_path, vllm):
    with pytest.raises(ZeroDivisionError):
        dart.run(game_config(tmp_path, vllm), on_event=lambda _: 1 / 0)
    vllm.outage = error(401, "wrong key")
    with pytest.raises(dart.RemoteError, match="401"):
        dart.run(game_config(tmp_path, vllm))


def test_a_second_config_never_runs_the_first_ones_module(tmp_path, vllm, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    configs = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        (folder / "twice.py").write_text("from support.fake_env import Game")
        configs.append(game_config(folder, vllm, "env.kind=twice:Game"))
    assert dart.run(configs[0]).episodes.scored == 8
    with pytest.raises(dart.ConfigError, match=r"second/twice.py, but .*first/twice.py"):
        dart.run(configs[1])
