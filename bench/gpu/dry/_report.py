"""The dry run: each layout's counts, the check of their method, and an OSWorld update's work."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

from bench.gpu.dry._layout import Layout
from bench.gpu.dry._update import count_update
from dart._support.environment import usable_cores

_METHOD_CHECK = Layout("small", "lora", 1, lengths=(8192,), dtype="float32")
_RETURN_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "0"}
"""Otherwise glibc keeps what tensors have freed, and it stays resident."""
_MOST_PROCESSES = 8
_IN_EVERY_LAYOUT = "qwen2.5-vl-7b"
"""A layout takes about a minute to count, so the other models get the two likeliest."""


def layouts_of(model: str) -> list[Layout]:
    """The layouts of `docs/gpus.md`. A whole copy takes as much on any number of cards."""
    whole = Layout(model, "lora", 1)
    sharded = Layout(model, "lora", 2, sharded=True)
    if model != _IN_EVERY_LAYOUT:
        return [whole, sharded]
    return [
        whole,
        replace(whole, offload=True),
        sharded,
        replace(sharded, cards=3),
        replace(sharded, weights="full"),
        replace(sharded, weights="full", cards=3),
    ]


def rows_of(layout: Layout, method: str = "counted") -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "bench.gpu.dry._layout", method, json.dumps(asdict(layout))]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    if method == "measured":
        environment |= _RETURN_FREED_MEMORY
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        sys.exit(f"{layout} could not be {method}:\n{done.stderr}")
    return json.loads(done.stdout)


def check_method(layout: Layout = _METHOD_CHECK) -> dict[str, float]:
    """How far memory rises above its level between updates, counted and measured on the CPU."""
    rises = {}
    for method in ("counted", "measured"):
        [row] = rows_of(layout, method)
        rises[f"{method}_rise_gib"] = row["peak_gib"] - row["at_rest_gib"]
    return rises | {"error": rises["counted_rise_gib"] / rises["measured_rise_gib"] - 1}


def dry_run(models: Sequence[str]) -> dict[str, Any]:
    """Print each figure as it comes, and return them all."""
    print("Counted, without CUDA's context, NCCL's buffers, fragmentation or torch.compile:")
    rows = []
    with ThreadPoolExecutor(min(usable_cores(), _MOST_PROCESSES)) as processes:
        for found in processes.map(rows_of, [one for name in models for one in layouts_of(name)]):
            rows += found
            print(*map(_describe, found), sep="\n", flush=True)
    towers = {row["model"]: row.pop("tower") for row in rows}
    for model, tower in towers.items():
        calls = f"{tower['attention_calls']} attention calls and {tower['host_syncs']} host syncs"
        print(f"{model}: one screenshot costs the tower {calls}")
    report = {"layouts": rows, "towers": towers, "osworld_update": count_update()}
    print(f"An update of the osworld preset: {report['osworld_update']}")
    if sys.platform == "linux":
        report["method_check"] = check_method()
        print(f"The method, beside real memory on the CPU: {report['method_check']}")
    return report


def _describe(row: dict[str, Any]) -> str:
    how = "sharded" if row["sharded"] else "offloading" if row["offload"] else "whole"
    tflop = (row["matrix_flops"] + row["attention_flops"]) / 1e12
    return (
        f"{row['model']}, {row['weights']}, {how} on {row['cards']}, {row['tokens']} tokens: "
        f"{row['peak_gib']:.1f} GiB (doctor says {row['doctors_estimate_gib']:.1f}), "
        f"{tflop:.0f} TFLOP, {row['kernel_calls']} kernel calls, {row['host_syncs']} host syncs"
    )
