"""How long it takes, and how much memory, to refuse a task table that is past a limit.

python bench/tables.py [WORD]   # only the cases with this word in their name

Each table is read in a process of its own, which may have 4 GiB of data at most.
"""

import gzip
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dart import ConfigError
from dart.tasks._table import checked_rows, read_table

MIB = 2**20


def write_gzip(path: Path, start: str, repeated: str, mib: int, end: str = "") -> None:
    """Members that follow one another are one stream, so the block is compressed only once."""
    block = gzip.compress(repeated.encode() * (MIB // len(repeated)))
    path.write_bytes(gzip.compress(start.encode()) + block * mib + gzip.compress(end.encode()))


def write_distinct(path: Path) -> None:
    path.write_text("".join(f'{{"id": {number}}}\n' for number in range(1_000_000)))


def write_shards(path: Path) -> None:
    path.mkdir()
    for number in range(20):
        row = f'{{"text": "{"x" * 100_000}"}}\n'
        write_gzip(path / f"part-{number}.jsonl.gz", "", row, 250)


def write_parquet(path: Path, shape: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    column = pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 50 * MIB])
    if shape == "rows":
        column = pa.nulls(50_000_000, pa.int8())
    elif shape == "nested":
        column = pa.ListArray.from_arrays([0, 1000], column)
    table = pa.table({"a": column})
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=False)


FILES: dict[str, Callable[[Path], None]] = {
    "10-GiB.jsonl.gz": partial(write_gzip, start="", repeated='{"a":1}\n', mib=10_240),
    "blank.jsonl.gz": partial(write_gzip, start="", repeated="\n", mib=255),
    "short-rows.jsonl.gz": partial(write_gzip, start="", repeated='{"a":1}\n', mib=255),
    "short-rows.json.gz": partial(write_gzip, start="[", repeated="{},", mib=255, end="{}]"),
    "short-rows.csv.gz": partial(write_gzip, start="q,r\n", repeated="ab,cd\n", mib=255),
    "distinct.jsonl": write_distinct,
    "5-GiB-of-shards": write_shards,
    "50-million-rows.parquet": partial(write_parquet, shape="rows"),
    "50-GB-of-text.parquet": partial(write_parquet, shape="flat"),
    "50-GB-in-one-row.parquet": partial(write_parquet, shape="nested"),
}
GENERATORS = {
    "endless-generator": lambda: ({"id": number} for number in itertools.count()),
    "endless-large-rows": lambda: ({"id": n, "text": "x" * MIB} for n in itertools.count()),
    "endless-repeats": lambda: itertools.repeat({"text": "x" * MIB}),
}


def refuse(path: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (4096 * MIB, 4096 * MIB))
    began = time.process_time()
    try:
        if path.name in GENERATORS:
            checked_rows(path, (("row", row) for row in GENERATORS[path.name]()))
        else:
            read_table(path, print)
    except ConfigError as error:
        seconds = time.process_time() - began
        # getrusage would count the parent's peak too.
        peak_kib = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        reason = str(error).partition(": ")[2].partition(". ")[0]
        print(f"{path.name:26}{seconds:5.1f} s {int(peak_kib) // 1024:5} MiB  {reason}")
    else:
        sys.exit(f"{path.name} was not refused")


def main(word: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in (*FILES, *GENERATORS):
            if word not in name:
                continue
            if name in FILES:
                FILES[name](Path(folder, name))
            subprocess.run([sys.executable, __file__, "--read", Path(folder, name)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        refuse(Path(sys.argv[2]))
    else:
        main(*sys.argv[1:])
