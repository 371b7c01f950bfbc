"""Measure the learner's LoRA update on one GPU, beside a plain transformers and PEFT loop.

python -m bench.gpu --out gpu.json

It needs no network. Without a GPU it runs a tiny model on the CPU, which only shows that it works.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any

from dart.learn._process import allocator_variables

os.environ.update(allocator_variables())  # as for the learner's process, before torch starts

import torch
import transformers
from rich.console import Console
from rich.table import Table

from bench.gpu._measure import Bench
from bench.gpu._profile import DATASHEET_TFLOPS, matmul_tflops
from bench.gpu._shapes import SHAPES, write_model
from bench.gpu._workload import Workload
from dart.agents import HistoryWindow
from dart.config import AgentConfig, Config, PolicyConfig, TrainConfig
from dart.store import RunFolder

_CHECKPOINTING = {"auto": "auto", "true": True, "false": False}


def parse_options(on_gpu: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--out", type=Path, help="write the figures to this file, as JSON")
    add("--model", choices=SHAPES, default="qwen2.5-vl-7b" if on_gpu else "tiny")
    add("--episodes", type=int, nargs=2, default=[20, 10], metavar="STEPS", help="their lengths")
    add("--max-images", type=int, default=5, help="as agent.max_images")
    add("--drop-images", type=int, default=1, help="as agent.drop_images")
    add("--checkpointing", choices=_CHECKPOINTING, default="auto", help="as train's setting")
    add("--compile", action=argparse.BooleanOptionalAction, default=on_gpu, help="as train.compile")
    add("--plain", action=argparse.BooleanOptionalAction, default=True, help="run the plain loop")
    add("--peak-tflops", type=float, help="the card's dense bfloat16 rate, if it is not known")
    return parser.parse_args()


def measure(options: argparse.Namespace, device: torch.device, folder: Path) -> dict[str, Any]:
    shape = SHAPES[options.model]
    write_model(shape, folder / "model", device)
    agent = AgentConfig(max_images=options.max_images, drop_images=options.drop_images)
    window = HistoryWindow(Config(policy=PolicyConfig(model=options.model), agent=agent))
    workload = Workload(RunFolder(folder / "run"), shape.screen, window, random.Random(0))
    settings = TrainConfig(
        lora_rank=32,
        lora_alpha=64,
        gradient_checkpointing=_CHECKPOINTING[options.checkpointing],
        compile=options.compile,
        device=device.type,
    )
    bench = Bench(shape, folder / "model", workload, settings, device)
    group = workload.group(options.episodes)
    ours = bench.measure_dart(group)
    if options.plain:
        bench.measure_plain(group, ours)
    return bench.report


def show(report: dict[str, Any]) -> None:
    contenders = [name for name in ("dart", "plain") if name in report]
    table = Table("", *contenders, title=f"{report['options']['model']} on {report['device']}")
    for figure in report["dart"]:
        table.add_row(figure, *(f"{report[name][figure]:,.3f}" for name in contenders))
    console = Console(highlight=False, markup=False)
    console.print(table)
    for section in ("time_shares", "agreement"):
        for name, value in report.get(section, {}).items():
            console.print(f"{section}: {name} {value:.4g}")


def main() -> None:
    on_gpu = torch.cuda.is_available()
    options = parse_options(on_gpu)
    transformers.logging.disable_progress_bar()
    report: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if on_gpu else "the CPU",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "options": {name: value for name, value in vars(options).items() if name != "out"},
    }
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as folder:
        report |= measure(options, torch.device("cuda" if on_gpu else "cpu"), Path(folder))
    if on_gpu:
        report["matmul_tflops"] = matmul_tflops()
    peak = options.peak_tflops or DATASHEET_TFLOPS.get(report["device"])
    for name in ("dart", "plain"):
        if peak and name in report:
            report[name]["share_of_peak"] = report[name]["needed_tflops"] / peak
    show(report)
    if options.out:
        options.out.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
