"""`dart run`."""

import os
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from dart.app import backend_options, run_observed
from dart.cli._exit import FINISHED, INTERRUPTED
from dart.cli._view import View
from dart.config import Config, load_config
from dart.records import Summary
from dart.report import format_summary

_SHOW_CURSOR = b"\x1b[?25h\n"


def run(config_file: Path, overrides: list[str]) -> int:
    config = load_config(config_file, overrides)
    with View() as view:
        summary = anyio.run(_run_until_signalled, config, view, **backend_options(config))
    if summary is None:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
        return INTERRUPTED
    print(f"\n{format_summary(summary)}")
    return FINISHED


async def _run_until_signalled(config: Config, view: View) -> Summary | None:
    summary = None
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(view.keep_fresh)
            tasks.start_soon(_stop_on_signal, signals, tasks.cancel_scope, view)
            summary = await run_observed(config, view)
            tasks.cancel_scope.cancel()
    return summary


async def _stop_on_signal(
    signals: AsyncIterator[signal.Signals], scope: anyio.CancelScope, view: View
) -> None:
    await anext(signals)
    signal.signal(signal.SIGINT, _exit_at_once)
    view.tell("Stopping. Press Ctrl-C again to stop at once.", warning=True)
    scope.cancel()


def _exit_at_once(*_: object) -> None:
    """Safe, because children die with this process and the store expects crashes."""
    if os.isatty(1):
        os.write(1, _SHOW_CURSOR)
    os._exit(INTERRUPTED)
