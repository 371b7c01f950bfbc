"""`dart run`."""

import sys
from pathlib import Path

import anyio

from dart.app import backend_options, run_observed
from dart.cli._exit import FINISHED, INTERRUPTED
from dart.cli._signals import until_signalled
from dart.cli._view import View
from dart.config import load_config
from dart.records import Summary
from dart.report import format_summary


def run(config_file: Path, overrides: list[str]) -> int:
    config = load_config(config_file, overrides)

    async def run_in_view() -> Summary:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(view.keep_fresh)
            summary = await run_observed(config, view)
            tasks.cancel_scope.cancel()
        return summary

    with View() as view:
        summary = anyio.run(until_signalled, run_in_view, view, **backend_options(config))
    if summary is None:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
        return INTERRUPTED
    print(f"\n{format_summary(summary)}")
    return FINISHED
