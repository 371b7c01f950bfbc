"""Reward and success over a run, at points that can be placed by version, episodes or time."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from dart._support.means import Mean, Rewards, instance_mean
from dart._support.stats import Tally, rate_interval
from dart.report.viewer._source import Contents, Page, mean_components
from dart.report.viewer._stretches import Stretches
from dart.store import Attempt

_POINTS = 40
_GROUPS_A_POINT = 6

_Group = list[Attempt]


class Curves:
    """A point's `y` is its success rate. Its `x` is a version, or without any an episode count."""

    def __init__(self, contents: Contents, stops: Stretches) -> None:
        self._contents = contents
        self._stops = stops
        self._scored = [
            one for one in contents.attempts if one.reward is not None and one.split == "train"
        ]
        self._ends = sorted(one.ended_at or one.started_at for one in self._scored)
        rewards = [one.reward or 0 for one in self._scored]
        self._lowest = min(rewards, default=0)
        self._highest = max(rewards, default=0)
        firsts = [one.started_at for one in contents.attempts[:1]]
        firsts += [one.started_at for one in contents.versions[:1]]
        self._began = min(firsts, default=0)

    def training(self) -> Iterator[Page]:
        """No point mixes episodes from before and after a change of the settings or the tasks."""
        changes = [period.started_at for period in self._contents.summary.periods[1:]]
        periods = defaultdict[int, list[Attempt]](list)
        for one in self._scored:
            periods[bisect_right(changes, one.started_at)].append(one)
        seen = 0
        for number, scored in sorted(periods.items()):
            for x, groups in self._pools(scored, seen).items():
                yield self._point(groups) | {"x": x, "period": number}
            seen += len(scored)

    def evaluations(self) -> Iterator[Page]:
        """Each stands where its version was made."""
        made_at = {version.number: version.ended_at for version in self._contents.versions}
        for one in self._contents.summary.evals:
            yield {
                "x": one.version,
                "y": one.success_rate,
                "low": one.low,
                "high": one.high,
                "n": one.n,
                "reward": {"y": one.mean_reward, "low": one.reward_low, "high": one.reward_high},
                "scores": one.scores,
                **self._place(one.version, made_at.get(one.version, self._began)),
            }

    def _pools(self, scored: Sequence[Attempt], seen: int) -> dict[float, list[_Group]]:
        """Consecutive groups, by the `x` of their point."""
        by_version = bool(self._contents.versions)
        groups = defaultdict[str, _Group](list)
        for one in scored:
            groups[one.group_id].append(one)
        ordered = [*groups.values()]
        if by_version:
            ordered.sort(key=lambda group: sum(one.version or 0 for one in group) / len(group))
        count = min(max(len(ordered) // _GROUPS_A_POINT, 1), _POINTS, len(ordered))
        pools = defaultdict[float, list[_Group]](list)  # those of one version become one
        for number in range(count):
            some = ordered[len(ordered) * number // count : len(ordered) * (number + 1) // count]
            seen += sum(map(len, some))
            versions = [one.version or 0 for group in some for one in group]
            pools[fmean(versions) if by_version else seen] += some
        return pools

    def _point(self, groups: Sequence[_Group]) -> Page:
        """The intervals are over groups, whose members are not independent."""
        summary = self._contents.summary
        attempts = [one for group in groups for one in group]
        rewards = [[one.reward or 0 for one in group] for group in groups]
        tallies = [Tally(sum(r >= summary.success_at for r in own), len(own)) for own in rewards]
        rate = rate_interval(tallies)
        reward = rate if self._contents.measure == "success" else self._mean_reward(rewards)
        version = fmean([one.version or 0 for one in attempts])
        time = fmean([one.ended_at or one.started_at for one in attempts])
        return {
            **dict(zip(("y", "low", "high"), rate, strict=True)),
            "n": len(attempts),
            "reward": dict(zip(("y", "low", "high"), reward, strict=True)),
            "scores": mean_components(Counter(one.scores for one in attempts)),
            **self._place(version, time),
        }

    def _mean_reward(self, groups: Sequence[Sequence[float]]) -> Mean:
        """Its interval ends at the lowest and the highest reward of the whole run."""
        mean = instance_mean([*map(Rewards.of, groups)])
        if mean.low is None or mean.high is None:
            return mean
        return Mean(mean.value, max(mean.low, self._lowest), min(mean.high, self._highest))

    def _place(self, version: float, time: float) -> Page:
        """`episodes` counts scored training episodes, and `seconds` leaves out the run's stops."""
        return {
            "version": version,
            "episodes": bisect_right(self._ends, time),
            "seconds": max(time - self._began - self._stops.before(time), 0),
        }
