"""Measure the learner's LoRA update on one GPU, beside a plain transformers and PEFT loop.

python -m bench.gpu --out gpu.json             on a CUDA machine, with no network
python -m bench.gpu --out gpu.json --dry-run   counts memory and work, on any machine
python -m bench.gpu --wheels FOLDER            gathers what a bare CUDA machine lacks

Without a GPU it measures a tiny model on the CPU, which only shows that it works.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers
from rich.console import Console
from rich.table import Table

from bench.gpu._measure import Options
from bench.gpu._shapes import REAL_SHAPES, SHAPES
from bench.gpu._wheels import gather_wheels
from bench.gpu.dry._report import dry_run
from dart.learn._process import allocator_variables

_CHECKPOINTING = {"auto": "auto", "true": True, "false": False, "offload": "offload"}


def parse_options(on_gpu: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench.gpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=Path, help="write the figures to this file, as JSON")
    add("--dry-run", action="store_true", help="count, and measure nothing on a GPU")
    add("--wheels", type=Path, metavar="FOLDER", help="only download wheels into this folder")
    add("--python", default="3.12", help="the version of Python that those wheels are for")
    add("--model", nargs="+", choices=SHAPES, help="by default the three of real size")
    add("--minutes", type=float, default=7.5, help="what is not measured by then is left out")
    add("--episodes", type=int, nargs=2, default=[12, 6], metavar="STEPS", help="their lengths")
    add("--max-images", type=int, default=5, help="as agent.max_images")
    add("--drop-images", type=int, default=3, help="as agent.drop_images")
    add("--checkpointing", choices=_CHECKPOINTING, default="auto", help="as train's setting")
    add("--compile", action=argparse.BooleanOptionalAction, default=on_gpu, help="as train.compile")
    add("--plain", action=argparse.BooleanOptionalAction, default=True, help="run the plain loop")
    add("--peak-tflops", type=float, help="the card's dense bfloat16 rate, if it is not known")
    return parser.parse_args()


def measure(options: Options, seconds: float) -> dict[str, Any]:
    """One model in a process of its own, so that a failure or a deadline costs only that one."""
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as folder:
        command = [sys.executable, "-m", "bench.gpu._measure", json.dumps(asdict(options)), folder]
        problem = {}
        try:
            environment = os.environ | allocator_variables()
            subprocess.run(command, env=environment, timeout=seconds, check=True, stdout=sys.stderr)
        except subprocess.TimeoutExpired:
            problem = {"unfinished": f"stopped after {seconds:.0f} s; raise --minutes"}
        except subprocess.CalledProcessError as error:
            problem = {"failed": f"exit code {error.returncode}; the error is above"}
        so_far = Path(folder, "report.json")
        return (json.loads(so_far.read_text()) if so_far.exists() else {}) | problem


def measure_models(arguments: argparse.Namespace, on_gpu: bool) -> dict[str, Any]:
    """The first model may take twice its share of the time, since the goals are stated for it."""
    names = arguments.model or (list(REAL_SHAPES) if on_gpu else ["tiny"])
    ends_at = time.monotonic() + 60 * arguments.minutes
    reports = {}
    for number, name in enumerate(names):
        options = Options(
            model=name,
            episodes=arguments.episodes,
            max_images=arguments.max_images,
            drop_images=arguments.drop_images,
            checkpointing=_CHECKPOINTING[arguments.checkpointing],
            compile=arguments.compile,
            plain=arguments.plain,
            peak_tflops=arguments.peak_tflops,
        )
        share = min((1 if number else 2) / (len(names) - number), 1)
        reports[name] = measure(options, share * (ends_at - time.monotonic()))
        show(name, reports[name])
    return {"models": reports}


def show(model: str, report: dict[str, Any]) -> None:
    contenders = [name for name in ("dart", "plain") if name in report]
    table = Table("", *contenders, title=f"{model} on {report.get('device', 'no device')}")
    for figure in report.get("dart", ()):
        table.add_row(figure, *(f"{report[name][figure]:,.3f}" for name in contenders))
    console = Console(highlight=False, markup=False)
    console.print(table)
    for section in ("time_shares", "agreement"):
        for name, value in report.get(section, {}).items():
            console.print(f"{section}: {name} {value:.4g}")
    for note in report.get("notes", ()):
        console.print(note)
    for problem in report.keys() & {"unfinished", "failed"}:
        console.print(f"{problem}: {report[problem]}")


def main() -> int:
    on_gpu = torch.cuda.is_available()
    arguments = parse_options(on_gpu)
    if arguments.wheels:
        gather_wheels(arguments.wheels, arguments.python)
        return 0
    report = {"torch": torch.__version__, "transformers": transformers.__version__}
    if arguments.dry_run:
        report |= dry_run(arguments.model or list(REAL_SHAPES))
    else:
        report |= measure_models(arguments, on_gpu)
    if arguments.out:
        arguments.out.write_text(json.dumps(report, indent=2) + "\n")
    return any("failed" in one for one in report.get("models", {}).values())


if __name__ == "__main__":
    sys.exit(main())
