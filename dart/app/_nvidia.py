"""What `nvidia-smi` says of this machine's GPUs."""

import shutil
from dataclasses import dataclass

import anyio

from dart.actors import Fault, deadline
from dart.sizing import card_named

_FIELDS = "index,memory.used,memory.total,driver_version,name"


@dataclass(frozen=True)
class Gpu:
    """One card. What the driver does not tell is 0 or empty."""

    used_mib: int
    total_mib: int
    driver: str
    name: str


async def read_gpus() -> dict[str, Gpu] | None:
    """Each card by its number. None without `nvidia-smi`."""
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
    with deadline(60, "nvidia-smi"):
        result = await anyio.run_process(command, check=False)
    if result.returncode:
        output = (result.stdout + result.stderr).decode(errors="replace").strip()
        raise Fault(f"nvidia-smi failed: {output[:300]} Check the NVIDIA driver.")
    gpus = {}
    for line in result.stdout.decode(errors="replace").splitlines():
        number, used, total, driver, name, *_ = [*line.split(", "), "", "", "", ""]
        if number.isdigit():
            gpus[number] = Gpu(_mib(used), _mib(total), driver, name)
    return gpus


async def local_card() -> str | None:
    """This machine's kind of GPU, as `plan.card` names it, if that is a known one."""
    try:
        gpus = await read_gpus() or {}
    except Fault:
        return None  # `doctor` reports it, and a plan may be for another machine
    return next((card_named(gpu.name) for gpu in gpus.values()), None)


def _mib(text: str) -> int:
    return int(text) if text.isdigit() else 0
