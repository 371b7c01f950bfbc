"""One group as training saw it: each attempt's reward, advantage and fate."""

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from dart.records import Outcome
from dart.store._answers import Advantages
from dart.store._fates import fate_of
from dart.store._rows import RunRows
from dart.store._statements import using
from dart.store._tables import episodes, groups, pool


class Member(Struct):
    """One attempt of a group, or the success that the experience pool added to it."""

    id: str | None
    """None for a success that was imported from outside the run."""
    outcome: Outcome
    reward: float | None
    steps: int | None = None
    fate: str = ""
    """Empty unless it was scored."""
    reason: str = ""
    """Why it was filtered."""
    advantages: list[float] = []
    """One for each step, or one for all. Empty unless the learner has reported them."""
    from_pool: bool = False


class GroupRecord(Struct):
    """A group's attempts, in the order of its members."""

    members: list[Member]
    trained_version: int | None = None
    """The version that its update made."""


def read_group_record(db: Connection, rows: RunRows, id: str) -> GroupRecord:
    """Read the group with this id."""
    group = db.execute(rows.select(groups).where(groups.c.id == id)).one()
    advantages = msgspec.json.decode(group.advantages or "{}", type=Advantages)
    own = episodes.c
    query = rows.select(episodes, own.id, own.outcome, own.reward, own.length, own.unused)
    query = using(query, episodes, "group").where(own.group_id == id)
    members = []
    for row in db.execute(query.order_by(own.member, own.started_at)):
        member = Member(row.id, row.outcome, row.reward, row.length)
        if row.outcome == "scored":
            member.fate, member.reason = fate_of(group.split, group.state, row.unused)
            member.advantages = advantages.pop(row.id, [])
        members.append(member)
    if group.pool_episode:
        added = _from_pool(db, rows, group.pool_episode)
        added.advantages = next(iter(advantages.values()), [])  # the only ones that are left
        members.append(added)
    return GroupRecord(members, group.trained_version)


def _from_pool(db: Connection, rows: RunRows, id: str) -> Member:
    query = rows.select(episodes, episodes.c.reward, episodes.c.length)
    if own := db.execute(query.where(episodes.c.id == id)).first():
        return Member(id, "scored", own.reward, own.length, "trained", from_pool=True)
    reward = db.scalar(rows.select(pool, pool.c.reward).where(pool.c.id == id))
    return Member(None, "scored", reward, fate="trained", from_pool=True)
