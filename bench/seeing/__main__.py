"""Trains tiny random Qwen models to name a colour, with true pictures and with shuffled ones.

Usage: python -m bench.seeing [--models qwen3-vl qwen3.5] [--seed 0] [--set key=value]...
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from bench.seeing.task import COLOURS
from dart.testing import write_tiny_qwen3_5, write_tiny_qwen3_vl

CONFIG = Path(__file__).with_name("config.toml")
WRITERS = {"qwen3-vl": write_tiny_qwen3_vl, "qwen3.5": write_tiny_qwen3_5}
HEADER = "| Model | Before | After | Tested on shuffled | Trained on shuffled | Minutes |"

_MARKS = {
    "vision_start_token_id": "<|vision_start|>",
    "image_token_id": "<|image_pad|>",
    "vision_end_token_id": "<|vision_end|>",
    "video_token_id": "<|video_pad|>",
}
_SPECIAL = ["<|im_end|>", "<|im_start|>", *_MARKS.values()]
_WORDS = [*_SPECIAL, "<unk>", *COLOURS]
_SHUFFLED = "env.options.shuffled=true"


def write_model(name: str, folder: Path) -> Path:
    """Write a model that knows few words, so that it says a colour now and then by chance."""
    spread = {"initializer_range": 0.02}  # so that it starts with no favourite word
    WRITERS[name](folder, text={"vocab_size": len(_WORDS), "eos_token_id": 0, **spread})
    core = Tokenizer(models.WordLevel({word: _WORDS.index(word) for word in _WORDS}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(_SPECIAL)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token=_WORDS[0],
        chat_template=transformers.AutoTokenizer.from_pretrained(folder).chat_template,
    ).save_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder)
    config.update({key: _WORDS.index(mark) for key, mark in _MARKS.items()})
    config.save_pretrained(folder)
    return folder


def dart(*arguments: object, settings: list[str]) -> str:
    """Run a command of dart's, and return what it printed."""
    command = [sys.executable, "-m", "dart", *map(str, arguments)]
    return subprocess.check_output([*command, *(f"--set={one}" for one in settings)], text=True)


def train(folder: Path, settings: list[str]) -> list[dict[str, Any]]:
    """Return the evaluations of a whole run."""
    print(dart("run", CONFIG, settings=[*settings, f"run.dir={folder}"]), file=sys.stderr)
    return json.loads(dart("status", folder, "--json", settings=[]))["evals"]


def measure(name: str, folder: Path, overrides: list[str]) -> str:
    """Return the table's row for one model."""
    settings = [f"policy.model={write_model(name, folder / 'model')}", *overrides]
    began = time.monotonic()
    before, *_, after = train(folder / "true", settings)
    minutes = (time.monotonic() - began) / 60
    blind = [*settings, _SHUFFLED, f"run.dir={folder / 'true'}"]
    tested = json.loads(dart("eval", CONFIG, "--json", settings=blind))["results"][0]["scored"]
    trained = train(folder / "shuffled", [*settings, _SHUFFLED])[-1]
    rates = (f"{one['success_rate']:.1%}" for one in (before, after, tested, trained))
    return f"| {name} | {' | '.join(rates)} | {minutes:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    overrides = [f"run.seed={arguments.seed}", *arguments.set]
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as folder:
        rows = [measure(name, Path(folder, name), overrides) for name in arguments.models]
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
