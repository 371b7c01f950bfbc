"""The invariants. They are judged by what the simulated parts saw, and by raw rows."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dart.config import names_code
from dart.learn import Trajectory
from dart.sim._scenario import Scenario

Invariant = Literal[
    "one outcome",
    "no fault is scored",
    "consumed once",
    "nothing is lost",
    "fair drops",
    "fair blame",
    "hung servers",
    "quota",
    "concurrency",
    "staleness",
    "no leak",
    "the run ends",
]

WATCH_OUTCOMES = """
    CREATE TABLE changed_outcomes (id TEXT);
    CREATE TRIGGER watch_outcomes AFTER UPDATE ON dart_episodes
    WHEN old.outcome != 'running' AND (new.outcome != old.outcome OR new.reward IS NOT old.reward)
    BEGIN INSERT INTO changed_outcomes VALUES (old.id); END;
"""
WATCH_GROUPS = """
    CREATE TABLE groups_moved_back (id TEXT);
    CREATE TRIGGER watch_groups AFTER UPDATE ON dart_groups
    WHEN old.state != new.state AND old.state NOT IN ('open', 'set_aside') AND (
        old.state NOT IN ('complete', 'ready') OR new.state IN ('open', 'set_aside', 'complete')
    )
    BEGIN INSERT INTO groups_moved_back VALUES (old.id); END;
"""

_MAX_EXCUSED = 20
"""After so many faults an episode may be given up, whoever is to blame."""


@dataclass(frozen=True)
class Violation:
    """An invariant that did not hold, and how."""

    invariant: Invariant
    detail: str


@dataclass(eq=False)
class Sitting:
    """What really happened on one VM."""

    replies: list["Reply"] = field(default_factory=list)
    reward: float | None = None
    """None unless the grader did its work, and every screenshot was whole."""


@dataclass(eq=False)
class Reply:
    """One answer of a model server, as it really was."""

    version: int
    """Of the weights that the server really held."""
    whole: bool
    sitting: Sitting | None = None


@dataclass(frozen=True)
class Lineage:
    """What a set of weights was trained on."""

    version: int = 0
    consumed: frozenset[str] = frozenset()


class Audit:
    """Collects what really happened, and the first violation of each invariant."""

    def __init__(self, scenario: Scenario) -> None:
        self._config = scenario.config
        self._min_scored = min(2, scenario.config.rollout.group_size)
        self.violations: list[Violation] = []
        self.sittings: list[Sitting] = []
        self.replies: list[Reply] = []
        self.lineages: dict[str, Lineage] = {}

    def require(self, holds: object, invariant: Invariant, detail: str) -> None:
        """Note a violation of `invariant` unless `holds` is true."""
        if not holds and all(known.invariant != invariant for known in self.violations):
            self.violations.append(Violation(invariant, detail))

    def check_update(self, groups: Sequence[Sequence[Trajectory]], weights: Lineage) -> set[str]:
        """Check a batch against the weights that it updates, and give its episodes' ids."""
        assert self._config.train is not None
        taken: set[str] = set()
        for group in groups:
            own = [member for member in group if not member.id.startswith("pool-")]
            self.require(
                len(own) >= self._min_scored, "no fault is scored", "a lone survivor is trained on"
            )
            for member in group:
                replies = [self.replies[sample.reply[0]] for sample in member.samples]
                sitting = replies[0].sitting or Sitting()
                honest = sitting.reward == member.reward and sitting.replies == replies
                self.require(honest, "no fault is scored", f"{member.id} is trained on a fault")
            for member in own:
                fresh = member.id not in weights.consumed and member.id not in taken
                self.require(fresh, "consumed once", f"{member.id} is trained on twice")
                taken.add(member.id)
                for sample in member.samples:
                    version = self.replies[sample.reply[0]].version
                    age = weights.version - version
                    said = sample.version
                    self.require(
                        said == version, "staleness", f"version {version} is called {said}"
                    )
                    within = 0 <= age <= self._config.train.max_staleness
                    self.require(within, "staleness", f"a step of {member.id} is {age} behind")
        return taken

    def check_rows(self, db: sqlite3.Connection, reported: Collection[str]) -> None:
        """Check the store's rows after a life of the process, however that ended."""
        changed = db.execute("SELECT id FROM changed_outcomes").fetchone()
        self.require(not changed, "one outcome", f"the outcome of {changed} changed")
        moved_back = db.execute("SELECT id FROM groups_moved_back").fetchone()
        self.require(not moved_back, "consumed once", f"the group {moved_back} moved backwards")
        members: Counter[tuple[str, int]] = Counter()
        lost = set(reported)
        played = defaultdict[str, list[Sitting]](list)
        for id, group, member, outcome, reward, instruction, version in db.execute(
            "SELECT e.id, group_id, member, outcome, reward, instruction, eval_version"
            " FROM dart_episodes e JOIN dart_groups g ON g.id = group_id"
        ):
            if outcome != "scored":
                self.require(reward is None, "no fault is scored", f"{id} has a reward")
                continue
            members[group, member] += 1
            self.require(members[group, member] == 1, "one outcome", f"{id} repeats an episode")
            sitting = self.sittings[int(instruction)] if instruction else Sitting()
            lost.discard(id)
            played[group].append(sitting)
            honest = sitting.reward == reward and all(reply.whole for reply in sitting.replies)
            self.require(honest, "no fault is scored", f"{id} is a fault with the reward {reward}")
            pinned = version is None or all(one.version == version for one in sitting.replies)
            self.require(pinned, "staleness", f"{id} did not evaluate version {version}")
        self.require(not lost, "nothing is lost", f"{len(lost)} reported episodes are not stored")
        self._check_drops(db, played)
        self._check_lineage(db)

    def check_finished(self, db: sqlite3.Connection, first_sitting: int) -> None:
        """Check a finished run. The sittings from `first_sitting` on are of its last life."""

        def count(rows: str) -> int:
            return int(db.execute(f"SELECT COUNT(*) FROM {rows}").fetchone()[0])

        config = self._config
        train = config.train
        running = count("dart_episodes WHERE outcome = 'running'")
        self.require(not running, "one outcome", f"{running} attempts have no outcome")
        stored = {number for (number,) in db.execute("SELECT instruction FROM dart_episodes")}
        missing = [n for n in range(first_sitting, len(self.sittings)) if str(n) not in stored]
        self.require(not missing, "one outcome", f"the sittings {missing} have no row")
        if train and train.max_updates and count("dart_versions") >= train.max_updates:
            return
        waiting = "('open', 'complete', 'ready')" if train else "('open')"
        left = count(f"dart_groups WHERE split = 'train' AND state IN {waiting}")
        self.require(not left, "the run ends", f"it finished with {left} groups left")
        if names_code(config.data.sampler):
            # Each task that is set aside costs each pass at most one group.
            most = config.rollout.passes * count("dart_tasks")
            least = config.rollout.passes * count("dart_tasks WHERE set_aside IS NULL")
            total = count("dart_groups WHERE split = 'train'")
            self.require(least <= total <= most, "the run ends", f"it had {total} of {most} groups")
            return
        playable = "dart_tasks t WHERE set_aside IS NULL"
        begun = "(SELECT COUNT(*) FROM dart_groups WHERE task_id = t.id AND split = 'train')"
        short = count(f"{playable} AND {begun} != {config.rollout.passes}")
        self.require(not short, "the run ends", f"it finished with {short} tasks short of passes")

    def check_nothing_given_up(self, db: sqlite3.Connection) -> None:
        """Check a finished run in which only dart's own machine had trouble."""
        given_up = db.execute(
            "SELECT group_id FROM dart_episodes e JOIN dart_groups g ON g.id = group_id"
            " WHERE state != 'open' GROUP BY group_id, member HAVING SUM(outcome = 'scored') = 0"
            f" AND COUNT(*) < {_MAX_EXCUSED}"
        ).fetchone()
        self.require(not given_up, "fair blame", f"a member of {given_up} was given up")

    def _check_drops(self, db: sqlite3.Connection, played: dict[str, list[Sitting]]) -> None:
        [newest] = db.execute("SELECT COUNT(*) FROM dart_versions").fetchone()
        bound = self._config.train.max_staleness if self._config.train else 0
        for group, state in db.execute("SELECT id, state FROM dart_groups WHERE split = 'train'"):
            sittings = played[group]
            equal = len({one.reward for one in sittings}) == 1 and self._config.data.drop_no_signal
            ages = (newest - reply.version for one in sittings for reply in one.replies)
            rejected = bool(self._config.data.filter) and not any(one.reward for one in sittings)
            deserved = {
                "no_signal": equal,
                "rejected": rejected,
                "pool_full": equal or rejected,
                "too_small": len(sittings) < self._min_scored,
                "stale": max(ages, default=0) > bound,
                "set_aside": not sittings,
            }
            self.require(deserved.get(state, True), "fair drops", f"{group} is not really {state}")

    def _check_lineage(self, db: sqlite3.Connection) -> None:
        newest = db.execute("SELECT name FROM dart_versions ORDER BY number DESC").fetchone()
        consumed = self.lineages[newest[0].rpartition("-")[2]].consumed if newest else frozenset()
        rows = db.execute(
            "SELECT e.id FROM dart_episodes e JOIN dart_groups g ON g.id = group_id"
            " WHERE state = 'trained' AND outcome = 'scored' AND unused IS NULL"
        )
        recorded = {id for (id,) in rows}
        self.require(consumed <= recorded, "consumed once", "trained episodes are not marked so")
        self.require(recorded <= consumed, "nothing is lost", "the weights lack a marked episode")
