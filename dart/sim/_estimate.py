"""Times and memory on GPUs, estimated from the model's sizes and a card's datasheet."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dart import sizing
from dart.config import Config
from dart.config._gpus import learner_gpus, server_memory_share
from dart.config._learning_checks import caps_samples
from dart.sizing import CARDS, Card, ModelSize, StepTokens

USUAL_CARD = "h100"
_PREFILL_SHARE = 0.5
"""Of the card's peak, which vLLM is taken to reach on a prompt."""
_DECODE_SHARE = 0.7
"""Of the card's memory bandwidth, likewise on a reply."""


@dataclass(frozen=True)
class Estimate:
    """What one config's steps cost on one kind of card."""

    config: Config
    size: ModelSize
    card: Card
    tokens: StepTokens
    steps: float
    """The mean length of an episode."""

    @classmethod
    def of(cls, config: Config, lengths: Sequence[int]) -> "Estimate | None":
        """None unless the config names GPUs, and tells the sizes of its model and screenshots."""
        if not (config.policy.gpus or learner_gpus(config)):
            return None
        size = sizing.size_of(config.model_to_load)
        tokens = size and sizing.step_tokens(config, size, lengths)
        if not (size and tokens):
            return None
        card = CARDS[config.plan.card or USUAL_CARD]
        return cls(config, size, card, tokens, statistics.fmean(lengths))

    @property
    def group_tokens(self) -> float:
        """What an average group counts for under `train.update_tokens`."""
        return self.config.rollout.group_size * self.steps * self.tokens.computed

    def update_seconds(self) -> float:
        """For `train.groups_per_update` groups, on the config's `train.gpus`."""
        train = self.config.train
        assert train is not None
        steps = train.groups_per_update * self.config.rollout.group_size * self.steps
        tokens = train.groups_per_update * self.group_tokens
        if caps_samples(self.config):  # steps that are chosen at random seldom merge
            tokens = min(tokens, train.max_samples * self.tokens.prompt)
        is_lora = train.weights == "lora"
        flops = self.size.training_flops(tokens, self.tokens.context, is_lora=is_lora)
        flops += steps * self.size.tower_flops(self.tokens.image)
        return flops / (train.processes * self.config.plan.share_of_peak * self.card.tflops * 1e12)

    def serving(self, episodes: float) -> tuple[float, int]:
        """Seconds for a call, and calls at once, on a server that has so many episodes.

        Reading a prompt, and a reply's attention to it, have the card to themselves. The weights
        are read once for all the replies under way.
        """
        size = self.size
        tokens = self.tokens
        cards = self.config.policy.tensor_parallel
        bandwidth = cards * _DECODE_SHARE * self.card.terabytes_per_second * 1e12
        cache_bytes = 2 * size.cache_width * tokens.prompt
        room = self._server_room() - sizing.server_bytes(size, 0, cards)
        hit_share = min(max(cards * room / (episodes * cache_bytes), 0), 1)
        new_tokens = hit_share * tokens.computed + (1 - hit_share) * tokens.prompt
        flops = size.forward_flops(new_tokens, tokens.context) + size.tower_flops(tokens.image)
        alone = flops / (cards * _PREFILL_SHARE * self.card.tflops * 1e12)
        alone += tokens.reply * cache_bytes / bandwidth
        together = tokens.reply * 2 * (size.active_weights + size.head_weights) / bandwidth
        calls = math.ceil(1 + together / alone)
        return calls * alone, calls

    def learner_bytes(self, gpus: int) -> float:
        """The learner's memory on each of so many cards, at the longest step."""
        assert self.config.train is not None
        train = replace(self.config.train, gpus=tuple(range(gpus)))
        return sizing.peak_bytes(self.size, train, self.tokens.longest, self.card.memory)

    def _server_room(self) -> float:
        return server_memory_share(self.config) * self.card.memory
