"""Signs that training is going wrong, from each update's metrics."""

import statistics
from collections import deque
from collections.abc import Iterator, Mapping

MAX_FRESH_GAP = 0.1
_WINDOW = 5


class CollapseWatch:
    def __init__(self) -> None:
        self._recent = deque[Mapping[str, float]](maxlen=_WINDOW)
        self._first_entropy: float | None = None
        self._best_reward = 0.0
        self._showing: set[str] = set()

    def new_signs(self, metrics: Mapping[str, float]) -> dict[str, str]:
        """Each is told once, and again only after it has gone away."""
        self._recent.append(metrics)
        signs = dict(self._signs())
        new = {sign: text for sign, text in signs.items() if sign not in self._showing}
        self._showing = set(signs)
        return new

    def _signs(self) -> Iterator[tuple[str, str]]:
        if (gap := self._median("fresh_logprob_gap")) > MAX_FRESH_GAP:
            yield (
                "gap",
                f"The learner's logprobs differ from the server's by {gap:.2f} on the same "
                "weights. Check that both have the same model, precision and image settings.",
            )
        if len(self._recent) < _WINDOW:
            return
        entropy, reward = self._median("entropy"), self._median("reward")
        first = self._first_entropy = self._first_entropy or entropy
        best = self._best_reward = max(self._best_reward, reward)
        advice = "Lower train.learning_rate, or raise train.kl."
        if entropy > 2 * first + 0.5:
            yield "babble", f"Entropy rose from {first:.2f} to {entropy:.2f}. {advice}"
        if entropy < first / 20 and reward < 0.5:
            yield "stuck", f"Entropy fell to {entropy:.3f} at a reward of {reward:.2f}. {advice}"
        if reward < min(best / 2, best - 0.15):
            yield "reward", f"The mean reward fell from {best:.2f} to {reward:.2f}. {advice}"
        if (clipped := self._median("clip_fraction")) > 0.3:
            yield "clipping", f"{clipped:.0%} of tokens are clipped. {advice}"

    def _median(self, name: str) -> float:
        return statistics.median([one[name] for one in self._recent if name in one] or [0])
