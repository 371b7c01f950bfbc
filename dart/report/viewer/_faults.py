"""Faults, grouped by their cause."""

import hashlib
import re
import sys
from collections import Counter, defaultdict

from dart.actors import ErrorDict
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt

_MAX_CAUSES = 50
_TASKS_NAMED = 5
# Ids, ports, sizes and times differ between like faults. An HTTP status tells them apart.
_PARTICULARS = re.compile(r"(\b[45][0-9]{2}\b(?![.,][0-9]| s\b))|[\w-]*[0-9][\w.-]*")


def cause_of(error: ErrorDict) -> str:
    words = [error["boundary"]]
    link = error
    while True:
        lines = link["message"].strip().splitlines() or [""]  # a command's last has its exception
        said = f"{lines[0][:300]} {lines[-1][:300]}"
        words += [link["type"], _PARTICULARS.sub(lambda found: found[1] or "#", said)]
        if (deeper := link["cause"] or next(iter(link["children"]), None)) is None:
            return sys.intern(hashlib.sha256("\n".join(words).encode()).hexdigest()[:12])
        link = deeper


def faults_page(contents: Contents) -> Page:
    by_cause = defaultdict(list)
    for attempt in contents.attempts:
        if attempt.cause:
            by_cause[attempt.cause].append(attempt)
    ranked = sorted(by_cause.items(), key=lambda pair: -len(pair[1]))
    restarts = defaultdict(list)
    for incident in contents.summary.incidents:
        restarts[incident.source, cause_of(incident.error)].append(incident)
    return {
        "causes": [_cause(key, contents.causes[key], some) for key, some in ranked[:_MAX_CAUSES]],
        "more": max(len(ranked) - _MAX_CAUSES, 0),
        "stopped_by": contents.summary.error,
        "set_aside": [*contents.summary.set_aside.items()],
        "restarts": [
            {"source": source, "error": some[-1].error, "count": len(some)}
            | {"first": some[0].time, "last": some[-1].time}
            for (source, _), some in restarts.items()
        ],
    }


def _cause(key: str, error: ErrorDict, attempts: list[Attempt]) -> Page:
    times = [one.ended_at or one.started_at for one in attempts]
    tasks = Counter(one.task_id for one in attempts)
    return {
        "key": key,
        "error": error,
        "count": len(attempts),
        "first": min(times),
        "last": max(times),
        "task_count": len(tasks),
        "tasks": tasks.most_common(_TASKS_NAMED),
    }
