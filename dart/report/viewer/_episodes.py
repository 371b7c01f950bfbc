"""Finding episodes, and one episode in full."""

from collections.abc import Callable, Mapping

import msgspec

from dart.records import Episode, Step
from dart.report.viewer._paging import one_page
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt

_MAX_MEMBERS = 64


def episodes_page(contents: Contents, query: Mapping[str, str]) -> Page:
    """The newest first."""
    filters: dict[str, Callable[[Attempt], str | None]] = {
        "task": lambda one: one.task_id,
        "split": lambda one: one.split,
        "cause": lambda one: one.cause,
        "result": lambda one: _result(one, contents),
    }
    rows = contents.attempts[::-1]
    for name in filters.keys() & query.keys():
        rows = [one for one in rows if filters[name](one) == query[name]]
    return one_page(rows, query)


def episode_page(contents: Contents, episode: Episode, beside: Episode | None) -> Page:
    group = [one for one in contents.attempts if one.group_id == episode.group_id]
    won = contents.is_success(episode.reward)
    unlike = (
        one.id
        for one in group
        if None not in (one.reward, episode.reward) and contents.is_success(one.reward) != won
    )
    return {
        "episode": _whole(episode),
        "beside": _whole(beside) if beside else None,
        "group": group[:_MAX_MEMBERS],
        "opposite": next(unlike, None),
        "own_agent": contents.needs.uses_gateway,
    }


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
