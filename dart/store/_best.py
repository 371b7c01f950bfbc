"""Which checkpoints evaluations still need, without reading every evaluation at each update."""

from collections import defaultdict
from collections.abc import Iterable

from dart.records import SUCCESS
from dart.store import _statements as sql
from dart.store._database import Database
from dart.store._results import Results, Standing, best_version
from dart.store._rows import RunRows


class BestVersions:
    """Keeps each evaluated version's standing, and reads only those that changed."""

    def __init__(self, database: Database, rows: RunRows) -> None:
        self._database = database
        self._rows = rows
        self._standings: dict[str | None, dict[int, Standing]] = defaultdict(dict)
        self._changed: set[int] | None = None
        """Versions whose standings may be out of date. None for all."""

    def note_evaluations(self, versions: Iterable[int]) -> None:
        """Mark these versions' standings as out of date."""
        if self._changed is not None:
            self._changed.update(versions)

    def forget(self) -> None:
        """Mark every standing as out of date."""
        self._changed = None

    async def under_way(self) -> set[int]:
        """The versions that have an open evaluation group."""
        return await self._database.transact(
            lambda db: set(self._rows.run(db, sql.OPEN_EVALUATIONS).scalars())
        )

    async def to_keep(self) -> set[int]:
        """The best version of each fingerprint, and those whose evaluation is under way."""
        changed = self._changed
        self._changed = set()
        try:
            under_way = await self.under_way()
            self.note_evaluations(under_way)
            if changed is None or changed:
                results = Results(self._rows, SUCCESS)  # no standing depends on that
                found = await self._database.transact(lambda db: results.standings(db, changed))
                for exam, standings in found.items():
                    self._standings[exam] |= standings
        except BaseException:
            self.forget()
            raise
        # One that began during these reads is in neither.
        unsettled = under_way | (self._changed or set())
        return unsettled | {*filter(None, map(best_version, self._standings.values()))}
