"""Where a run stands, added up from its rows in one transaction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, func

from dart.records import Counts, Evaluation, Incident, Rate, Summary
from dart.store._fates import read_totals, to_fates
from dart.store._folder import RunFolder
from dart.store._given_up import count_given_up, read_set_aside
from dart.store._periods import read_periods
from dart.store._results import (
    Results,
    Trial,
    best_version,
    compare,
    compare_rewards,
    latest_exam,
    to_evaluation,
    to_standings,
)
from dart.store._rewards import mean_of, read_components, read_mean_reward
from dart.store._rows import RunRows, error_from_json
from dart.store._successes import SUCCESS_AT_IS_SET, stored_success_at
from dart.store._tables import episodes, groups, incidents, runs, tasks, versions
from dart.store._warmup import load_warmup

_RECENT_INCIDENTS = 20


class Summarized(NamedTuple):
    """A summary, with what its evaluations were added up from."""

    summary: Summary
    exam: str | None
    trials: dict[int, list[Trial]]
    """By version."""


def read_counts(db: Connection, rows: RunRows) -> Counts:
    """The run's episodes by outcome."""
    query = rows.select(episodes, episodes.c.outcome, func.count())
    return Counts(**dict(db.execute(query.group_by(episodes.c.outcome)).all()))


def newest_version(db: Connection, rows: RunRows) -> int:
    """The number of the learner's newest version."""
    return db.scalar(rows.select(versions, func.max(versions.c.number))) or 0


def summarize(db: Connection, rows: RunRows, folder: RunFolder, model: str) -> Summarized:
    """The summary as the rows have it. They cannot tell a live run from a crashed one."""
    run = db.execute(rows.select(runs)).first()
    settings = msgspec.json.decode(run.settings if run else "{}")
    success_at = stored_success_at(settings)
    given_up = count_given_up(db, rows)
    totals = read_totals(db, rows, success_at)
    version = newest_version(db, rows)
    fates, skews = to_fates(totals) if settings.get("train") else ([], [])
    states = rows.select(groups, groups.c.state, func.count()).where(groups.c.split == "train")
    faults = rows.select(episodes, episodes.c.fault).where(episodes.c.outcome == "fault")
    exam = latest_exam(db, rows)  # only its evaluations can be compared with the latest
    trials = Results(rows, success_at).trials(db, exam)
    summary = Summary(
        state=run.state if run else "running",
        error=error_from_json(run.error) if run else None,
        model=model,
        episodes=read_counts(db, rows),
        **_overall(db, rows, totals),
        success_at=success_at,
        success_at_is_set=settings.get(SUCCESS_AT_IS_SET, False),
        by_tag=_by_tag(db, rows, totals, given_up),
        policy_version=version,
        **_evaluations(db, rows, folder, trials),
        **_training(db, rows, folder, version),
        fates=fates,
        skews=skews,
        groups=dict(db.execute(states.group_by(groups.c.state)).all()),
        set_aside=read_set_aside(db, rows, given_up),
        given_up=given_up.total(),
        periods=read_periods(db, rows, settings),
        last_fault=error_from_json(db.scalar(faults.order_by(episodes.c.ended_at.desc()).limit(1))),
        incidents=read_incidents(db, rows, _RECENT_INCIDENTS),
    )
    return Summarized(summary, exam, trials)


def _overall(db: Connection, rows: RunRows, totals: Sequence[Any]) -> dict[str, Any]:
    """The figures of all scored episodes."""
    if not totals:
        return {}
    rate = _rate(totals)
    facts = {"success_rate": rate.success_rate, "scores": read_components(db, rows)}
    if not any(row.not_binary for row in totals):
        return facts | {"mean_reward": rate.mean_reward}
    mean = read_mean_reward(db, rows)
    interval = {"reward_low": mean.low, "reward_high": mean.high}
    return facts | interval | {"mean_reward": mean.value, "rewards_are_binary": False}


def _evaluations(
    db: Connection, rows: RunRows, folder: RunFolder, trials: Mapping[int, list[Trial]]
) -> dict[str, Any]:
    evals = [found for pair in trials.items() if (found := to_evaluation(*pair))]
    warmup = load_warmup(db, rows).version
    facts: dict[str, Any] = {"evals": evals, "warmup_version": warmup}
    if evals:
        facts["change"], facts["reward_change"] = _changes(trials, evals[0].version, evals[-1])
    if evals and warmup:
        facts["rl_change"], facts["rl_reward_change"] = _changes(trials, warmup, evals[-1])
    if (best := best_version(to_standings(trials))) and folder.checkpoint(best).is_dir():
        facts["best_checkpoint"] = str(folder.checkpoint(best))
    return facts


def _changes(trials: Mapping[int, list[Trial]], since: int, last: Evaluation) -> tuple[Any, Any]:
    """Of the success rate and of the mean reward, from version `since` to a later evaluation."""
    before = trials.get(since, []) if since < last.version else []
    after = trials[last.version]
    return compare(before, after, strict=False), compare_rewards(before, after)


def _training(db: Connection, rows: RunRows, folder: RunFolder, version: int) -> dict[str, Any]:
    if not version:
        return {}
    pooled = rows.select(groups, func.count(groups.c.pool_episode))
    pooled = pooled.where(groups.c.split == "train", groups.c.state == "trained")
    checkpoint = folder.checkpoint(version)
    return {
        "checkpoint": str(checkpoint) if checkpoint.is_dir() else None,
        "metrics": rows.load_versions(db, version)[0].metrics,
        "pool_episodes": db.scalar(pooled),
    }


def _by_tag(
    db: Connection, rows: RunRows, totals: Sequence[Any], given_up: Counter[str]
) -> dict[str, Rate]:
    tagged = rows.select(tasks, tasks.c.id, tasks.c.tags).where(tasks.c.tags != "[]")
    tags_of = {task_id: msgspec.json.decode(tags) for task_id, tags in db.execute(tagged)}
    if not tags_of:
        return {}
    totals_of: dict[str, list[Any]] = {}
    for row in totals:
        for tag in tags_of.get(row.task_id, ["other"]):
            totals_of.setdefault(tag, []).append(row)
    lost = Counter[str]()
    for task_id, count in given_up.items():
        for tag in tags_of.get(task_id, ["other"]):
            lost[tag] += count
    return {tag: _rate(totals_of[tag], lost[tag]) for tag in sorted(totals_of)}


def _rate(totals: Sequence[Any], given_up: int = 0) -> Rate:
    scored = sum(int(row.n) for row in totals)
    wins = sum(int(row.wins) for row in totals)
    mean_reward = mean_of(sum(row.reward for row in totals), scored)
    return Rate(scored, wins / scored, given_up, mean_reward)


def read_incidents(db: Connection, rows: RunRows, latest: int | None = None) -> list[Incident]:
    """The failures after which a part was restarted, oldest first."""
    query = rows.select(incidents).order_by(incidents.c.time.desc())
    return [
        Incident(row.time, row.source, error)
        for row in reversed(db.execute(query.limit(latest)).all())
        if (error := error_from_json(row.error))
    ]
