"""Everything that failed, grouped by its cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from dart.report.viewer._causes import Failures, cause_of, count_failure
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt

_MAX_CAUSES = 50
_MAX_LISTED = 100
_TASKS_NAMED = 5


def faults_page(contents: Contents) -> Page:
    """A cause counts the attempts that it ended, and the failures that were tried again."""
    faulted = defaultdict[str, list[Attempt]](list)
    for attempt in contents.attempts:
        if attempt.cause:
            faulted[attempt.cause].append(attempt)
    keys = faulted.keys() | contents.log.retried.keys()
    causes = [_cause(key, faulted[key], contents) for key in keys]
    causes.sort(key=lambda cause: (-cause["count"] - cause["retried"], cause["key"]))
    set_aside = [*contents.summary.set_aside.items()]
    return {
        "causes": causes[:_MAX_CAUSES],
        "more": max(len(causes) - _MAX_CAUSES, 0),
        "stopped_by": contents.summary.error,
        "set_aside": [
            (task, reason, contents.instructions.get(task, ""))
            for task, reason in set_aside[:_MAX_LISTED]
        ],
        "set_aside_count": len(set_aside),
        "restarts": _restarts(contents),
        "outages": contents.log.outages[-_MAX_LISTED:],
        "outage_count": len(contents.log.outages),
    }


def _cause(key: str, attempts: Sequence[Attempt], contents: Contents) -> Page:
    times = [one.ended_at or one.started_at for one in attempts]
    retried = contents.log.retried.get(key)
    if retried:
        times += [retried.first, retried.last]
    tasks = Counter(one.task_id for one in attempts)
    return {
        "key": key,
        "error": retried.error if retried and not attempts else contents.causes[key],
        "count": len(attempts),
        "retried": retried.count if retried else 0,
        "first": min(times),
        "last": max(times),
        "task_count": len(tasks),
        "tasks": [
            (task, count, contents.instructions.get(task, ""))
            for task, count in tasks.most_common(_TASKS_NAMED)
        ],
    }


def _restarts(contents: Contents) -> list[Page]:
    by_source = defaultdict[str, dict[str, Failures]](dict)
    for one in contents.incidents:
        count_failure(by_source[one.source], cause_of(one.error), one.time, one.error)
    return [
        {
            "source": source,
            "error": failures.error,
            "count": failures.count,
            "first": failures.first,
            "last": failures.last,
        }
        for source, tally in by_source.items()
        for failures in tally.values()
    ]
