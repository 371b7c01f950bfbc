"""Finding episodes, and one episode in full."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from dart.records import Episode, Step, Task
from dart.report.viewer._paging import one_page
from dart.report.viewer._search import Match, ReplySearch
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt, GroupRecord, Member

_MAX_MEMBERS = 64
_MAX_FIELDS = 100
_MAX_FIELD_LENGTH = 4000


async def episodes_page(contents: Contents, search: ReplySearch, query: Mapping[str, str]) -> Page:
    """The newest first. With `q`, those that have that text in a reply."""
    filters: dict[str, Callable[[Attempt], str | None]] = {
        "task": lambda one: one.task_id,
        "split": lambda one: one.split,
        "cause": lambda one: one.cause,
        "result": lambda one: _result(one, contents),
    }
    rows = contents.attempts[::-1]
    for name in filters.keys() & query.keys():
        rows = [one for one in rows if filters[name](one) == query[name]]
    matches: dict[str, Match] = {}
    unread = 0
    if text := query.get("q"):
        matches, unread = await search.find(text, rows)
        rows = [one for one in rows if one.id in matches]
    page = one_page(rows, query)
    shown: Sequence[Attempt] = page["rows"]
    return page | {
        "instructions": {one.task_id: contents.instructions.get(one.task_id, "") for one in shown},
        "matches": {one.id: matches[one.id] for one in shown if one.id in matches},
        "unread": unread,
        "has_pruned": contents.unpruned is not None,
    }


def episode_page(
    contents: Contents,
    episode: Episode,
    beside: Episode | None,
    group: GroupRecord,
    task: Task | None,
) -> Page:
    """An episode with its group and its task, and perhaps a second one to compare it with."""
    opposite = _opposite(episode, group.members)
    members = group.members[:_MAX_MEMBERS]
    return {
        "episode": _whole(episode),
        "beside": _whole(beside) if beside else None,
        "instruction": episode.instruction or contents.instructions.get(episode.task_id, ""),
        "group": members,
        "group_size": len(group.members),
        "trained_version": group.trained_version,
        "opposite": opposite.id if opposite else None,
        "opposite_reward": opposite.reward if opposite else None,
        "row": _fields(task.data)[:_MAX_FIELDS] if task else [],
        "own_agent": contents.needs.uses_gateway,
    }


def _opposite(episode: Episode, members: Sequence[Member]) -> Member | None:
    """The member whose reward is furthest from the episode's."""
    own = episode.reward
    if own is None:
        return None
    unlike = [one for one in members if one.reward not in (None, own) and one.id]
    return max(unlike, key=lambda one: abs((one.reward or 0) - own), default=None)


def _fields(row: Mapping[str, object], prefix: str = "") -> list[tuple[str, str]]:
    """A task's row as dotted names and texts, each cut short, since one may hold an image."""
    fields = []
    for name, value in row.items():
        if isinstance(value, dict) and value and not prefix:
            fields += _fields(value, f"{name}.")
            continue
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        if len(text) > _MAX_FIELD_LENGTH:
            text = f"{text[:_MAX_FIELD_LENGTH]}… ({len(text):,} characters in all)"
        fields.append((f"{prefix}{name}", text))
    return fields


def _whole(episode: Episode) -> Page:
    return msgspec.structs.asdict(episode) | {"steps": [*map(_step, episode.steps)]}


def _step(step: Step) -> Page:
    """Without the prompt's token ids, which are most of its size."""
    facts = msgspec.structs.asdict(step)
    return facts | {"prompt_token_ids": None, "prompt_tokens": len(step.prompt_token_ids)}


def _result(attempt: Attempt, contents: Contents) -> str:
    if attempt.reward is None:
        return attempt.outcome
    return "success" if contents.is_success(attempt.reward) else "failure"
