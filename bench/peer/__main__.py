"""Trains one model on one task with trl and with dart, and times each whole command.

Usage: python -m bench.peer [--seeds 0 1 2] [--updates 8]     (needs the `bench` extra)

Success is the exact chance of the right reply at temperature 1, by plain transformers and PEFT.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

import dart
from bench.peer.task import rows
from dart.store import RunFolder

CONFIG = Path(__file__).with_name("config.toml")
_HELD_OUT = 48


@torch.no_grad()
def success(name: str, adapter: Path | None) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if adapter:
        model = peft.PeftModel.from_pretrained(model, adapter).merge_and_unload()
    chances = []
    for row in rows("held out", _HELD_OUT):
        prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True).input_ids
        reply = [*tokenizer.encode(row["reward_model"]["ground_truth"]), tokenizer.eos_token_id]
        logits = model(torch.tensor([prompt + reply[:-1]]), logits_to_keep=len(reply)).logits[0]
        chances.append(float(logits.softmax(-1)[range(len(reply)), reply].prod()))
    return statistics.fmean(chances)


def seconds_of(*arguments: object) -> float:
    """Both load their model from the cache, and neither asks the Hub."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    began = time.monotonic()
    command = [sys.executable, "-m", *map(str, arguments)]
    subprocess.run(command, env=environment, stdout=sys.stderr, check=True, timeout=3600)
    return time.monotonic() - began


def compare(model: str, folder: Path, seed: int, updates: int) -> str:
    """Return the table's row for one seed."""
    run = RunFolder(folder / "dart")
    settings = [f"run.dir={run.path}", f"run.seed={seed}", f"train.max_updates={updates}"]
    ours = seconds_of("dart", "run", CONFIG, *(f"--set={one}" for one in settings))
    theirs = seconds_of("bench.peer._trl", folder / "trl", seed, updates)
    return (
        f"| {seed} | {success(model, folder / 'trl'):.1%} | {theirs:.0f} "
        f"| {success(model, run.checkpoint(updates)):.1%} | {ours:.0f} | {theirs / ours:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--updates", type=int, default=8)
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    model = dart.load_config(CONFIG).policy.model
    print(f"Before training: {success(model, None):.1%}. Clicking any of four buttons wins 25%.")
    print("| Seed | trl's success | trl's seconds | dart's success | dart's seconds | Ratio |")
    print("|---" * 6 + "|", flush=True)
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory(prefix="dart-bench-") as folder:
            print(compare(model, Path(folder), seed, arguments.updates), flush=True)


if __name__ == "__main__":
    main()
