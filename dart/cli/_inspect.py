"""`dart status` and `dart export`."""

import json
import sys
from pathlib import Path

import anyio
import msgspec

from dart.cli._exit import FINISHED
from dart.config import ConfigError
from dart.report import (
    chat_warning,
    export_dart_gui,
    export_rows,
    format_summary,
    format_timeline,
    printable,
    read_timeline,
)
from dart.store import open_for_reading, stored_success_at


def status(folder: Path, *, as_json: bool = False, timeline: bool = False) -> int:
    async def describe_run() -> str:
        async with open_for_reading(folder) as reader:
            summary = await reader.summary()
            times = await read_timeline(reader) if timeline else None
        if as_json:
            extra = {"timeline": msgspec.to_builtins(times)} if times else {}
            return json.dumps(msgspec.to_builtins(summary) | extra, indent=2)
        return format_summary(summary) + (f"\n\n{format_timeline(times)}" if times else "")

    print(anyio.run(describe_run))
    return FINISHED


def export(folder: Path, format: str, out: Path, successes: bool, valid_only: bool = False) -> int:
    if valid_only and not successes:
        raise ConfigError("--valid-only chooses among the steps for fine-tuning. Add --successes.")
    if successes and format == "dart-gui":
        raise ConfigError("--successes writes chat messages. Give --format parquet or jsonl.")

    async def write() -> str:
        async with open_for_reading(folder) as reader:
            if format == "dart-gui":
                return f"{await export_dart_gui(reader, out)} scored episodes"
            count = await export_rows(
                reader, out, format, successes=successes, valid_only=valid_only
            )
            if successes and (warning := chat_warning(await reader.settings())):
                print(printable(warning), file=sys.stderr)
            if successes and not count:
                success_at = stored_success_at(await reader.settings())
                note = f"A success is a reward of at least {success_at:g} (rollout.success_at)."
                print(note, file=sys.stderr)
            return f"{count} {'steps of successful training episodes' if successes else 'attempts'}"

    print(f"Wrote {anyio.run(write)} to {out}", file=sys.stderr)
    return FINISHED
