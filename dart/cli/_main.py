"""Arguments, and exit codes."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from dart._support.freezes import allow_exit_on_freeze
from dart._support.imports import without_collections
from dart.cli._exit import BAD_INPUT, FAULT, INTERRUPTED, exit_even_if_held
from dart.cli._output import detached_output
from dart.cli._presets import presets

_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # with 700, many episodes' objects are walked too often


def _lazy(module: str, name: str) -> Callable[..., int]:
    """A command loads only what it needs, without the collector's passes over it."""

    def command(**arguments: object) -> int:
        with without_collections():
            loaded = importlib.import_module(f"dart.cli.{module}")
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        code: int = getattr(loaded, name)(**arguments)
        return code

    command.__name__ = name
    return command


doctor, emulate, prepare = (_lazy("_doctor", name) for name in ("doctor", "emulate", "prepare"))
demonstrate = _lazy("_demonstrate", "demonstrate")
init = _lazy("_init", "init")
try_episode = _lazy("_try", "try_episode")
view = _lazy("_view", "view")
export = _lazy("_inspect", "export")
status = _lazy("_inspect", "status")
evaluate = _lazy("_run", "evaluate")
run = _lazy("_run", "run")
merge = _lazy("_merge", "merge")
plan = _lazy("_plan", "plan")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command = arguments.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack a task's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    owns_process = argv is None
    if owns_process:
        allow_exit_on_freeze()
    # A run's result is its folder. The other commands' is what they print.
    with detached_output() if command is run else nullcontext():
        code = _exit_code_of(command, arguments)
    if owns_process:
        exit_even_if_held(code)
    return code


def _exit_code_of(command: Callable[..., int], arguments: dict[str, object]) -> int:
    try:
        code = command(**arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as exception:  # noqa: BLE001 - the one place that prints an error
        from dart.actors import describe
        from dart.report import format_error

        error = describe(exception)
        bad_input = error["boundary"] == "config"
        place = f" in the {error['boundary']}" if error["boundary"] else ""
        print(f"{'' if bad_input else f'Error{place}: '}{format_error(error)}", file=sys.stderr)
        return BAD_INPUT if bad_input else FAULT
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dart", description="Reinforcement learning for GUI and tool agents."
    )
    parser.add_argument(
        "--version",
        action=_ShowVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: object, summary: str, name: str = "") -> argparse.ArgumentParser:
        name = name or getattr(command, "__name__", "")
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    source = add(init, "write config.toml").add_mutually_exclusive_group(required=True)
    source.add_argument("preset", metavar="PRESET", nargs="?", help=", ".join(presets()))
    source.add_argument(
        "--from", dest="upstream", metavar="YAML", type=Path, help="convert DART-GUI's config.yaml"
    )

    for configured in (
        checking := add(doctor, "check every part of a config"),
        add(prepare, "install and download what the tasks need"),
        planning := add(plan, "predict throughput, and how best to split the GPUs and VMs"),
        trying := add(try_episode, "play one episode, and print every step of it", "try"),
        showing_how := add(demonstrate, "write the tasks' solutions as data for the warm-up"),
        add(run, "run, or resume the run in run.dir"),
        scoring := add(evaluate, "score a model or a checkpoint, or compare two", "eval"),
    ):
        configured.add_argument("config_file", metavar="CONFIG", type=Path)
        configured.add_argument(
            "--set",
            dest="overrides",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="change a setting, such as run.seed=1",
        )

    trying.add_argument("--task", metavar="ID", help="or its place in the list; by default 1")
    checking.add_argument(
        "--train", action="store_true", help="also make one update at the longest prompt"
    )
    checking.add_argument("--tasks", action="store_true", help="also try every task")
    checking.add_argument("--seeds", metavar="N", type=int, default=1, help="of each of those")
    showing_how.add_argument("--out", metavar="FOLDER", type=Path, required=True)
    showing_how.add_argument(
        "--episodes", metavar="N", type=int, help="by default one of each task"
    )
    scoring.add_argument(
        "--checkpoint",
        metavar="WHICH",
        help="base, latest, best, a version or a folder; by default the run's latest, or else base",
    )
    scoring.add_argument("--against", metavar="WHICH", help="another one, to compare with in pairs")
    planning.add_argument(
        "--from", dest="earlier", metavar="RUN_DIR", type=Path, help="take the times from this run"
    )
    planning.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    scoring.add_argument("--json", dest="as_json", action="store_true", help="print JSON")

    showing = add(status, "show where a live or finished run stands")
    showing.add_argument("folder", metavar="RUN_DIR", type=Path)
    showing.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    showing.add_argument("--timeline", action="store_true", help="add when it sampled and trained")

    viewing = add(view, "serve a web page that shows a run, or compares several")
    viewing.add_argument(
        "folders",
        metavar="RUN_DIR",
        type=Path,
        nargs="+",
        help="a live or finished run, a folder of runs, or DART-GUI's trajectories",
    )
    viewing.add_argument(
        "--max-pixels", metavar="N", type=int, help="that DART-GUI's trajectories were made with"
    )
    viewing.add_argument("--port", metavar="N", type=int, help="by default 8765, or any free one")

    exporting = add(export, "write the episodes out")
    exporting.add_argument("folder", metavar="RUN_DIR", type=Path)
    exporting.add_argument("--format", choices=["jsonl", "parquet", "dart-gui"], default="jsonl")
    exporting.add_argument("--out", metavar="PATH", type=Path, required=True)
    exporting.add_argument(
        "--successes", action="store_true", help="only those, as chat messages for fine-tuning"
    )
    exporting.add_argument(
        "--valid-only", action="store_true", help="of those, leave out replies that did nothing"
    )

    merging = add(merge, "write an adapter or a checkpoint as a whole model")
    merging.add_argument("checkpoint", metavar="CHECKPOINT", help="its folder or Hugging Face name")
    merging.add_argument("--out", metavar="FOLDER", type=Path, required=True)
    merging.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="by default, the one that its base had in training",
    )
    merging.add_argument("--family", metavar="MODULE:CLASS", default="", help="as policy.family")

    pretending = add(emulate, "serve pretend VMs on loopback, to rehearse a run")
    pretending.add_argument("--port", type=int, default=50003)
    pretending.add_argument("--token", default="rehearsal")
    pretending.add_argument("--quota", type=int, default=4)
    pretending.add_argument("--boot-seconds", type=float, default=2)
    return parser


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata  # slow to load

        try:
            print(f"dart {metadata.version('dart-rl')}")
        except metadata.PackageNotFoundError:
            print("dart (not installed)")
        parser.exit()
