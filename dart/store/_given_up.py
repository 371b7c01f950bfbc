"""What success rates leave out: episodes that were given up, and tasks that were set aside."""

from collections import Counter

from sqlalchemy import Connection, func

from dart.store._rows import RunRows
from dart.store._statements import using
from dart.store._tables import episodes, groups, tasks


def count_given_up(db: Connection, rows: RunRows, exam: str | None = None) -> Counter[str]:
    """For each task, the members that its closed groups lack. With `exam`, only in that one."""
    members = using(rows.select(episodes, func.count()), episodes, "outcome")
    members = members.where(episodes.c.outcome == "scored", episodes.c.group_id == groups.c.id)
    lacking = groups.c.size - members.scalar_subquery()
    query = rows.select(groups, groups.c.task_id, lacking)
    query = query.where(groups.c.state != "open", lacking > 0)
    if exam:
        query = query.where(groups.c.exam == exam)
    counts = Counter[str]()
    for task_id, count in db.execute(query):
        counts[task_id] += count
    return counts


def read_set_aside(db: Connection, rows: RunRows, given_up: Counter[str]) -> dict[str, str]:
    """The tasks that were not played in full, each with the reason."""
    reasons = {task: f"gave up on {count} of its episodes" for task, count in given_up.items()}
    marked = rows.select(tasks, tasks.c.id, tasks.c.set_aside).where(tasks.c.set_aside.is_not(None))
    reasons.update(db.execute(marked).all())
    return dict(sorted(reasons.items()))
