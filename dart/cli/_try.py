"""`dart try`."""

from functools import partial
from pathlib import Path

import anyio

from dart import app
from dart.cli._exit import FAULT, FINISHED, INTERRUPTED
from dart.cli._signals import until_signalled
from dart.cli._terminal import Lines
from dart.config import load_config
from dart.report import Transcript
from dart.store import RunFolder


def try_episode(config_file: Path, overrides: list[str], task: str | None) -> int:
    config = load_config(config_file, overrides)
    transcript = Transcript(RunFolder(config.run.dir / "try"))
    play = partial(
        app.try_episode, config, task, Lines(), lambda s: print(transcript.step(s), flush=True)
    )
    if (ended := anyio.run(until_signalled, play, Lines(), **app.backend_options(config))) is None:
        return INTERRUPTED
    print(transcript.end(*ended))
    return FINISHED if ended[0].outcome == "scored" else FAULT
