"""The fields of what `dart status`, `dart export` and `dart eval` write."""

import io
import json
from contextlib import redirect_stdout

import pyarrow.parquet
from release import projects, stored
from release.internals import command_line

from dart.testing import FakeVllm


def printed_json(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        assert command_line(*arguments, "--json") == 0
    return json.loads(printed.getvalue())


def json_fields(value, path=""):
    """Every path in `value`, such as `steps`, and each plain value's: `steps[].reply: text`."""
    if isinstance(value, dict):
        parts = [json_fields(item, f"{path}.{key}".lstrip(".")) for key, item in value.items()]
    elif isinstance(value, list):
        parts = [json_fields(item, f"{path}[]") for item in value]
    elif value is None:
        parts = []
    else:
        kind = {str: "text", bool: "boolean"}.get(type(value), "number")
        parts = [{f"{path}: {kind}"}]
    return {path}.union(*parts)


def _jsonl_fields(file):
    lines = file.read_bytes().splitlines()
    return set().union(*(json_fields(json.loads(line)) for line in lines))


def _parquet_fields(file):
    columns = pyarrow.parquet.read_metadata(file).schema
    return {f"{one.path.replace('.list.element', '[]')}: {one.physical_type}" for one in columns}


def _dart_gui_fields(folder):
    fields = {file.name for file in folder.glob("*/*")}
    for file in folder.glob("*/*.json"):
        fields |= json_fields(json.loads(file.read_text()), file.name)
    return fields


def _run_fields(run):
    readers = {
        "--format jsonl": _jsonl_fields,
        "--format jsonl --successes": _jsonl_fields,
        "--format parquet": _parquet_fields,
        "--format parquet --successes": _parquet_fields,
        "--format dart-gui": _dart_gui_fields,
    }
    fields = {"status --timeline": json_fields(printed_json("status", run, "--timeline"))}
    for number, (flags, read) in enumerate(readers.items()):
        out = run.with_name(f"export-{number}")
        assert command_line("export", run, "--out", out, *flags.split()) == 0
        fields[f"export {flags}"] = read(out)
    return fields


def of_screenshot_run(folder):
    return _run_fields(stored.unpack(stored.SCREENSHOT_RUN, folder) / "run")


def of_trained_run(folder):
    run = stored.unpack(stored.TRAINED_RUN, folder) / "run"
    return {"status": json_fields(printed_json("status", run))}


def of_own_agent(folder):
    """The agent uses each of the gateway's routes, and faults if one is missing."""
    config = projects.write_project(folder)
    with FakeVllm() as server, projects.forgetting_plugins():
        server.reply = projects.call_a_tool
        settings = [*projects.FUNCTION, f"policy.urls={server.url}", "rollout.group_size=1"]
        assert command_line("run", config, *projects.as_flags(settings)) == 0
        scores = printed_json("eval", config, "--against=base", *projects.as_flags(settings))
    return _run_fields(folder / "run") | {"eval --against": json_fields(scores)}


SOURCES = {
    "screenshots": of_screenshot_run,
    "trained": of_trained_run,
    "own agent": of_own_agent,
}
