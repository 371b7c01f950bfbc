"""The fault drill: break one thing under a real `dart run`, and see what becomes of the run.

The servers are the tests' stand-ins, on loopback. Their model wins every sound episode, so a fault
that became a reward would pull the success rate under 100%. It exits with 1 on any mismatch.

Usage: python bench/drill.py [WORD]...   (only the faults whose names hold one of the words)
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from _drill_faults import FAULTS, Drill
from _drill_stage import Missing, Stage


def observe(drill: Drill) -> str:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stage = Stage(Path(folder), stack)
        drill.inflict(stage)
        return stage.report()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", metavar="WORD", nargs="*")
    words = parser.parse_args().words or [""]
    chosen = [one for one in FAULTS if any(word.lower() in one.name.lower() for word in words)]
    if not chosen:
        parser.error(f"no fault has such a name. They are: {'; '.join(one.name for one in FAULTS)}")
    began, verdicts = time.monotonic(), []
    print("| Fault | Expected | Observed | Verdict |\n|---|---|---|---|")
    for drill in chosen:
        try:
            observed = observe(drill)
            verdicts.append("ok" if observed == drill.expected else "MISMATCH")
        except Missing as missing:
            observed = str(missing)
            verdicts.append("skipped")
        except Exception as error:  # noqa: BLE001 - such as a run that never ends
            observed = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            verdicts.append("MISMATCH")
        print(f"| {drill.name} | {drill.expected} | {observed} | {verdicts[-1]} |", flush=True)
    counts = ", ".join(f"{verdicts.count(kind)} {kind}" for kind in ("ok", "MISMATCH", "skipped"))
    print(f"\n{counts.lower()} in {time.monotonic() - began:.0f} s")
    return int("MISMATCH" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
