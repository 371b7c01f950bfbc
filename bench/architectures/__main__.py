"""Compares dart with plain transformers on a tiny model of each of many architectures.

    python -m bench.architectures [NAME ...]

It prints the rows that docs/models.md sums up, and fails unless every model agrees or is refused.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import traceback
from pathlib import Path

import transformers

from bench.architectures._compare import compare
from bench.architectures._models import MODELS
from dart.actors import Fault

_TOLERANCE = 1e-4


def row(name: str, folder: Path) -> list[str]:
    """The cells after the model's name. Each figure is the worse of LoRA and full weights."""
    MODELS[name](folder / "model")
    try:
        results = [compare(folder / "model", folder / one, one) for one in ("lora", "full")]
    except Fault as refusal:
        return [
            f"refused: {str(refusal).splitlines()[0].replace(str(folder / 'model'), name)}",
            *[""] * 5,
        ]
    gaps = [[getattr(one, part) for one in results] for part in ("learner", "gradient", "server")]
    agrees = all(gap < _TOLERANCE for pair in gaps for gap in pair)
    is_whole = not any(one.lost_tensors for one in results)
    verdict = "agrees" if agrees and is_whole else "DIFFERS" if is_whole else "LOSES TENSORS"
    paths = [results[0].learner_path, results[0].server_path]
    return [verdict, *paths, *(f"{max(pair):.0e}" for pair in gaps)]


def main() -> int:
    """Print the table, and give the exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    names = parser.parse_args().names or list(MODELS)
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]!r}; --help lists them")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(
        "| Model | Result | Learner | Server | Learner's logprobs | Gradients | Server's logprobs |"
    )
    print("|---|---|---|---|---|---|---|")
    failed = False
    for name in names:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            try:
                cells = row(name, Path(folder))
            except Exception:  # noqa: BLE001 - the other models still get their turn
                traceback.print_exc(-4)
                cells = ["CRASHES"]
        failed |= not cells[0].startswith(("agrees", "refused"))
        print(f"| {' | '.join([name, *cells])} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
