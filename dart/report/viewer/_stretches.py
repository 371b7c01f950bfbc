"""Stretches of time that are taken out of a run's clock."""

from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate, pairwise

from dart.report._timeline import Interval, merged
from dart.report.viewer._source import Contents


class Stretches:
    """Intervals, of which those that overlap count once."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        self._intervals = merged(intervals)
        self._starts = [start for start, _ in self._intervals]
        self._totals = [0.0, *accumulate(end - start for start, end in self._intervals)]
        self.total = self._totals[-1]

    def before(self, time: float) -> float:
        """The seconds of them that lie before `time`."""
        begun = bisect(self._starts, time)
        if not begun:
            return 0
        return self._totals[begun] - max(self._intervals[begun - 1][1] - time, 0)

    def within(self, start: float, end: float) -> float:
        """The seconds of them that lie between two times."""
        return self.before(end) - self.before(start)


def stops_of(contents: Contents) -> Stretches:
    """The gaps in which the run was started again. Without its log, every gap."""
    spans = [(one.started_at, one.ended_at or one.started_at) for one in contents.attempts]
    spans += [(version.started_at, version.ended_at) for version in contents.versions]
    starts = [start.time for start in contents.log.starts]
    return Stretches(
        (stopped, resumed)
        for (_, stopped), (resumed, _) in pairwise(merged(spans))
        if not starts or bisect(starts, stopped) < bisect(starts, resumed)
    )
