"""The checks of this machine's GPUs: that they exist, and that the model and torch suit them."""

import importlib.util
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dart import sizing
from dart.actors import Fault
from dart.app._nvidia import Gpu, read_gpus
from dart.config import Config
from dart.config._gpus import gpus_in_turns, learner_gpus, server_memory_share
from dart.policy import find_vllm
from dart.sizing import GIB, ModelSize

_BUSY_MIB = 2048
_OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""For each major version of CUDA."""


@dataclass(frozen=True)
class MemoryNeed:
    """A sentence about one part's memory, which is only an estimate."""

    text: str
    fits: bool


async def check_gpus(config: Config) -> str:
    """Raise unless every GPU that the config names exists."""
    wanted = dict.fromkeys(config.policy.gpus, "policy.gpus")
    wanted |= dict.fromkeys(learner_gpus(config), "train.gpus")
    if not wanted:
        return "the config names none"
    program = f"; vLLM is {find_vllm(config)}" if config.policy.gpus else ""
    gpus = await read_gpus()
    if gpus is None:
        return f"not checked, since nvidia-smi is missing{program}"
    notes = []
    for number, key in wanted.items():
        gpu = gpus.get(str(number))
        if gpu is None:
            raise Fault(f"there is no GPU {number}. Set {key} to some of {', '.join(gpus)}.")
        note = f"{number} has {gpu.total_mib} MiB"
        if gpu.used_mib > _BUSY_MIB:
            note += f", of which {gpu.used_mib} are in use (free them)"
        notes.append(note)
    if shared := gpus_in_turns(config):
        notes.append(f"vLLM and the learner take turns on {', '.join(map(str, sorted(shared)))}")
    return "; ".join(notes)


async def check_driver() -> str:
    """Raise unless the learner's torch can use the driver."""
    driver = next((gpu.driver for gpu in (await read_gpus() or {}).values()), "")
    if not driver[:1].isdigit():
        return "not checked, since nvidia-smi names none"
    cuda = _cuda_of_torch()
    if cuda is None:
        raise Fault("this torch is built without CUDA. Install it again, from PyPI.")
    oldest = _OLDEST_DRIVERS.get(int(cuda.partition(".")[0]))
    if oldest is None:
        return f"{driver} is not checked against torch's CUDA {cuda}, which dart does not know"
    if int(driver.partition(".")[0]) < oldest:
        raise Fault(
            f"torch is built for CUDA {cuda}, which needs driver {oldest} or newer, and this one "
            f"is {driver}. Upgrade the driver, or install torch and vLLM for an older CUDA."
        )
    return f"{driver} runs torch's CUDA {cuda}"


def memory_needs(config: Config, gpus: dict[str, Gpu]) -> Iterator[MemoryNeed]:
    """What the servers and the learner need at the longest step, beside what their cards have."""
    size = sizing.size_of(config.model_to_load)
    if size is None:
        if config.policy.gpus or learner_gpus(config):
            yield MemoryNeed("not estimated, since the model's sizes are not known", fits=True)
        return
    tokens = sizing.step_tokens(config, size, [config.rollout.max_steps])
    if card := _smallest(gpus, config.policy.gpus):
        yield _server_need(config, size, tokens.longest if tokens else 0, card)
    if card := _smallest(gpus, learner_gpus(config)):
        yield _learner_need(config, size, tokens.longest if tokens else None, card)


def _server_need(config: Config, size: ModelSize, tokens: int, card: float) -> MemoryNeed:
    needed = sizing.server_bytes(size, tokens, config.policy.tensor_parallel)
    room = server_memory_share(config) * card
    text = f"vLLM needs about {needed / GIB:.1f} of the {room / GIB:.1f} GiB that it takes a card"
    if needed <= room:
        return MemoryNeed(text, fits=True)
    return MemoryNeed(f"{text}. Raise policy.tensor_parallel, or take a smaller model.", fits=False)


def _learner_need(config: Config, size: ModelSize, longest: int | None, card: float) -> MemoryNeed:
    train = config.train
    assert train is not None
    tokens = min(longest or train.max_length, train.max_length)
    needed = sizing.peak_bytes(size, train, tokens, card)
    text = (
        f"the learner needs about {needed / GIB:.1f} of {card / GIB:.1f} GiB a card, "
        f"for a step of {tokens} tokens"
    )
    if sizing.fits(needed, card):
        return MemoryNeed(text, fits=True)
    advice = "Add to train.gpus"
    if train.gradient_checkpointing != "offload":
        advice += ', set train.gradient_checkpointing = "offload"'
    advice += ", or lower policy.max_pixels or agent.max_images"
    return MemoryNeed(f"{text}, and CUDA itself needs up to 2. {advice}.", fits=False)


def _smallest(gpus: dict[str, Gpu], numbers: Sequence[int]) -> float:
    """The bytes of the smallest of these cards, or 0 if that is unknown."""
    present = [gpus[str(number)] for number in numbers if str(number) in gpus]
    return min((gpu.total_mib for gpu in present), default=0) * 2**20


def _cuda_of_torch() -> str | None:
    """Read from torch's files, since this process never imports it."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        return None
    text = Path(spec.origin).with_name("version.py").read_text()
    found = re.search(r"""^cuda\b.*= ['"]([\d.]+)""", text, re.MULTILINE)
    return found[1] if found else None
