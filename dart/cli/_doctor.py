"""`dart doctor`, `dart prepare` and `dart emulate`."""

import textwrap
import threading
from contextlib import suppress
from pathlib import Path

import anyio

from dart import app
from dart.actors import Fault, describe
from dart.cli._exit import BAD_INPUT, FAULT, FINISHED, INTERRUPTED
from dart.cli._plan import split_finding
from dart.cli._signals import until_signalled
from dart.cli._terminal import Lines
from dart.config import ConfigError, load_config
from dart.report import format_error, printable
from dart.testing import EmulatorServer


def doctor(config_file: Path, overrides: list[str], train: bool, tasks: bool, seeds: int) -> int:
    if seeds < 1 or (seeds > 1 and not tasks):
        raise ConfigError("--seeds needs --tasks, and a number of at least 1. Correct it.")
    codes = [FINISHED]

    def report(finding: app.Finding) -> None:
        mark = "FAIL" if finding.error else "skip" if finding.skipped else "ok"
        if finding.warning:
            mark = "warn"
        text = format_error(finding.error) if finding.error else printable(finding.text)
        print(f"{mark:<5}{finding.name:<10}{textwrap.indent(text, ' ' * 15).lstrip()}", flush=True)
        if finding.error:
            codes.append(BAD_INPUT if finding.error["boundary"] == "config" else FAULT)

    try:
        config = load_config(config_file, overrides)
    except ConfigError as error:
        report(app.Finding("config", error=describe(error)))
        return BAD_INPUT
    report(app.Finding("config", str(config_file)))

    async def examine() -> int:
        await app.examine(config, Lines(), report, train=train, task_seeds=seeds if tasks else 0)
        return max(codes)

    code = anyio.run(until_signalled, examine, Lines(), **app.backend_options(config))
    with suppress(ConfigError):  # a mistake under [plan] is for `dart plan` to name
        if code in (FINISHED, FAULT) and (split := split_finding(config)):
            report(split)
    return INTERRUPTED if code is None else code


def prepare(config_file: Path, overrides: list[str]) -> int:
    config = load_config(config_file, [*overrides, "store.url="])  # it needs no password yet

    async def fetch() -> int:
        await app.prepare(config, Lines())
        print("Ready: nothing is left to install or download for these tasks.")
        return FINISHED

    code = anyio.run(until_signalled, fetch, Lines(), **app.backend_options(config))
    return INTERRUPTED if code is None else code


def emulate(port: int, token: str, quota: int, boot_seconds: float) -> int:
    if not (0 <= port < 65536 and quota >= 0 and 0 <= boot_seconds < 1e6):
        raise ConfigError("--port, --quota or --boot-seconds is out of range. Correct it.")
    try:
        server = EmulatorServer({token: quota}, port=port, boot_seconds=boot_seconds)
    except OSError as error:
        raise Fault(f"cannot listen on port {port} ({error.strerror}). Choose another.") from None
    with server:
        print(f"Up to {quota} pretend VMs at {server.url}. Ctrl-C ends them.", flush=True)
        threading.Event().wait()
    return FINISHED
