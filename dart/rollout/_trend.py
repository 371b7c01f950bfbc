"""The course of a reward over any number of episodes, in a few means."""

from dart._support.means import weighted_mean

_FIRST_LENGTH = 16
_MAX_STRETCHES = 24


class Trend:
    """Means of consecutive stretches of equal length. When there are too many, pairs merge."""

    def __init__(self) -> None:
        self._means: list[float] = []
        self._length = _FIRST_LENGTH
        self._count = 0
        self._mean = 0.0
        """Of the `_count` rewards in the stretch that is not full yet."""

    def add(self, reward: float) -> None:
        """Take the next reward."""
        self._mean = weighted_mean([self._mean, reward], [self._count, 1])
        self._count += 1
        if self._count < self._length:
            return
        self._means.append(self._mean)
        self._count = 0
        if len(self._means) == _MAX_STRETCHES:
            pairs = zip(self._means[::2], self._means[1::2], strict=True)
            self._means = [weighted_mean(pair, [1, 1]) for pair in pairs]
            self._length *= 2

    def means(self) -> tuple[float, ...]:
        """Those of the full stretches, oldest first."""
        return tuple(self._means)
