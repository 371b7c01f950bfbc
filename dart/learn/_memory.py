"""What the learner gives up, one thing at a time, when its memory runs out."""

import json
from collections.abc import Iterable

from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart.actors import Fault
from dart.config import Config
from dart.config._gpus import learner_gpus
from dart.learn._chains import length_of
from dart.records import Sample

MEMORY_ADVICE = (
    "Lower policy.max_pixels, agent.max_images or train.max_length, keep "
    "train.gradient_checkpointing on, or add to train.gpus."
)
_SHORTER = 0.85
"""Each try costs a start of the learner, so the longest step allowed falls by this much at once."""


class MemoryLimits:
    """Holds for this start of dart. The next one tries the config's own settings again."""

    def __init__(self, config: Config, log: FilteringBoundLogger) -> None:
        assert config.train is not None
        self.settings = config.train
        """`config.train`, with thriftier settings once memory has run out."""
        self.fitting_length: int | None = None
        """Once a single step has not fitted, the most tokens that a step may have."""
        self._on_gpus = bool(learner_gpus(config))
        self._log = log
        self._lengths: list[int] = []
        self._longest_trained = 0

    def note_samples(self, samples: Iterable[Sample]) -> None:
        """Record what the learner is computing now, which is nothing between updates."""
        longest = self.fitting_length or self.settings.max_length
        self._lengths = [length for length in map(length_of, samples) if length <= longest]

    def note_success(self) -> None:
        """Record that those samples have fitted."""
        self._longest_trained = max([self._longest_trained, *self._lengths])
        self._lengths = []

    def too_large(self) -> Fault:
        """The error for when `tighten` has no remedy left."""
        if self._longest_trained:
            return Fault(
                "memory ran out on steps that have fitted before. Free the learner's GPUs."
            )
        return Fault(f"the model does not fit in memory. {MEMORY_ADVICE}")

    def tighten(self) -> bool:
        """Take the cheapest remedy that is left, and tell whether there was one."""
        if self.settings.gradient_checkpointing == "auto":
            return self._change("gradient_checkpointing", True)
        return self.shrink_micro_batches() or self._spend_time() or self._set_long_steps_aside()

    def shrink_micro_batches(self) -> bool:
        """Halve them if that could help, and tell whether it could."""
        tokens = min(self.settings.micro_batch_tokens, sum(self._lengths))
        if tokens <= max(self._lengths, default=0):
            return False
        self.settings = replace(self.settings, micro_batch_tokens=tokens // 2)
        message = f"Memory may have run out, so train.micro_batch_tokens is now {tokens // 2}."
        self._log.warning("smaller_micro_batches", tokens=tokens // 2, message=message)
        return True

    def _spend_time(self) -> bool:
        """The remedies that make an update slower, and leave its result the same."""
        settings = self.settings
        if self._lengths and settings.gradient_checkpointing is False:
            return self._change("gradient_checkpointing", True)
        may_be_replicated = settings.weights == "lora" and settings.has_several_processes
        if self._on_gpus and may_be_replicated and settings.shard == "auto":
            return self._change("shard", True)
        if self._on_gpus and self._lengths and settings.gradient_checkpointing is True:
            return self._change("gradient_checkpointing", "offload")
        if self._lengths and settings.compile:  # its check takes more memory than a pass
            return self._change("compile", False)
        return False

    def _set_long_steps_aside(self) -> bool:
        """Length is not to blame if a step as long has been trained on."""
        longest = max(self._lengths, default=0)
        if longest <= max(self._longest_trained, 1):
            return False
        self.fitting_length = max(int(_SHORTER * longest), self._longest_trained)
        message = (
            f"One step of {longest} tokens does not fit in memory, so steps of over "
            f"{self.fitting_length} are set aside from now on. {MEMORY_ADVICE}"
        )
        self._log.warning("out_of_memory", tokens=self.fitting_length, message=message)
        return True

    def _change(self, key: str, value: bool | str) -> bool:
        self.settings = replace(self.settings, **{key: value})
        self._log.warning(
            key, message=f"Memory ran out, so train.{key} is now {json.dumps(value)}."
        )
        return True
