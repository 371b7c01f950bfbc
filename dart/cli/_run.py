"""`dart run` and `dart eval`."""

import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec

from dart import app
from dart.cli._exit import FINISHED, INTERRUPTED
from dart.cli._signals import until_signalled
from dart.cli._terminal import View
from dart.config import Config, load_config
from dart.report import format_scores, format_summary, to_scores

Result = TypeVar("Result")


def run(config_file: Path, overrides: list[str]) -> int:
    config = load_config(config_file, overrides)
    if (summary := _in_view(config, partial(app.run_observed, config))) is None:
        return INTERRUPTED
    print(f"\n{format_summary(summary)}")
    return FINISHED


def evaluate(
    config_file: Path,
    overrides: list[str],
    checkpoint: str | None,
    against: str | None,
    as_json: bool,
) -> int:
    config = load_config(config_file, overrides)
    wanted = [checkpoint] if against is None else [against, checkpoint]
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        examination = _in_view(config, partial(app.evaluate, config, wanted))
    if examination is None:
        return INTERRUPTED
    scores = to_scores(examination)
    print(
        json.dumps(msgspec.to_builtins(scores), indent=2)
        if as_json
        else f"\n{format_scores(scores)}"
    )
    return FINISHED


def _in_view(config: Config, work: Callable[[View], Awaitable[Result]]) -> Result | None:
    async def watched() -> Result:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(view.keep_fresh)
            result = await work(view)
            tasks.cancel_scope.cancel()
        return result

    with View() as view:
        result = anyio.run(until_signalled, watched, view, **app.backend_options(config))
    if result is None:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
    return result
