"""Signs that training is going wrong, from each update's metrics."""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

MAX_FRESH_GAP = 0.1
"""The most that the learner's and the server's logprobs should differ on the same weights."""
_WINDOW = 5


def reward_metrics(rewards: Sequence[float]) -> dict[str, float]:
    """An update's metrics of the recent rewards. Their range tells the watch their scale."""
    mean = statistics.mean(rewards)
    return {"reward": mean, "reward_min": min(rewards), "reward_max": max(rewards)}


class CollapseWatch:
    """Watches the medians of the last few updates. A sign is a warning, and stops nothing."""

    def __init__(self, *, own_loss: bool = False) -> None:
        """With `own_loss`, the loss is a user's, which may raise entropy or not clip by design."""
        self._own_loss = own_loss
        self._recent = deque[Mapping[str, float]](maxlen=_WINDOW)
        self._first_entropy: float | None = None
        self._best_reward = -math.inf
        self._extremes: set[float] = set()
        """The lowest and the highest reward so far."""
        self._showing: set[str] = set()

    def new_signs(self, metrics: Mapping[str, float]) -> dict[str, str]:
        """The signs that this update brings, with their messages. A lasting one is given once."""
        self._recent.append(metrics)
        signs = dict(self._signs())
        new = {sign: text for sign, text in signs.items() if sign not in self._showing}
        self._showing = set(signs)
        return new

    def _signs(self) -> Iterator[tuple[str, str]]:
        gap = self._median("fresh_logprob_gap")
        if gap > MAX_FRESH_GAP:
            yield (
                "gap",
                f"The learner's logprobs differ from the server's by {gap:.2f} on the same "
                "weights. Check that both have the same model, precision and image settings.",
            )
        if len(self._recent) == _WINDOW:
            advice = "Lower train.learning_rate, or raise train.kl."
            if self._own_loss:
                advice = "Unless your train.loss intends that, check it or lower the learning rate."
            for sign, text in self._trends():
                yield sign, f"{text} {advice}"

    def _trends(self) -> Iterator[tuple[str, str]]:
        entropy = self._median("entropy")
        clipped = self._median("clip_fraction")
        self._first_entropy = self._first_entropy or entropy
        if entropy > 2 * self._first_entropy + 0.5:
            yield "babble", f"Entropy rose from {self._first_entropy:.2f} to {entropy:.2f}."
        if all("reward" in metrics for metrics in self._recent):
            yield from self._reward_trends(entropy, is_rigid=entropy < self._first_entropy / 20)
        if clipped > 0.3:
            where = "are outside the clip range" if self._own_loss else "are clipped"
            yield "clipping", f"{clipped:.0%} of tokens {where}."

    def _reward_trends(self, entropy: float, *, is_rigid: bool) -> Iterator[tuple[str, str]]:
        """A reward is judged by where it lies between the lowest and the highest so far."""
        reward = self._median("reward")
        self._best_reward = max(self._best_reward, reward)
        seen = {*self._extremes, self._median("reward_min"), self._median("reward_max")}
        self._extremes = {min(seen), max(seen)}
        lowest, highest = (0, 1) if self._extremes <= {0, 1} else (min(seen), max(seen))
        if lowest == highest:
            return
        now = (reward - lowest) / (highest - lowest)
        best = (self._best_reward - lowest) / (highest - lowest)
        if is_rigid and now < 0.5:
            yield "stuck", f"Entropy fell to {entropy:.3f} at a reward of {reward:.3g}."
        if now < min(best / 2, best - 0.15):
            yield "reward", f"The mean reward fell from {self._best_reward:.3g} to {reward:.3g}."

    def _median(self, name: str) -> float:
        values = [metrics[name] for metrics in self._recent if name in metrics]
        return statistics.median(values) if values else 0
