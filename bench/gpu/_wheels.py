"""Gathers what the benchmark needs on a machine that has only torch and transformers."""

import subprocess
import sys
import tomllib
from pathlib import Path

_WITHOUT_THEIR_NEEDS = ["peft", "accelerate", "psutil", "einops", "fla-core"]
"""These need torch, which must not come along. `fla-core` has Qwen3.5's recurrent kernels."""
_PLATFORMS = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in (17, 24, 26, 27, 28))]


def gather_wheels(folder: Path, python: str) -> None:
    """Download wheels for x86-64 Linux, and say how to use them."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    download += [f"--dest={folder}", f"--python-version={python}"]
    download += [f"--platform={platform}_x86_64" for platform in _PLATFORMS]
    subprocess.run([*download, *project["dependencies"]], check=True)
    subprocess.run([*download, "--no-deps", *_WITHOUT_THEIR_NEEDS], check=True)
    wheels = list(folder.glob("*.whl"))
    mib = sum(wheel.stat().st_size for wheel in wheels) / 2**20
    print(f"{len(wheels)} wheels, {mib:.1f} MiB. Take them and this checkout along, and run there:")
    print(f"  python -m pip install --no-index --no-deps --target site {folder.name}/*.whl")
    print("  PYTHONPATH=site python -m bench.gpu --out gpu.json")
