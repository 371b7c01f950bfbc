"""A run's summary as plain text."""

from collections.abc import Iterator

from dart.actors import headline
from dart.records import Change, Evaluation, Period, Rate, Summary
from dart.report._rewards import (
    format_components,
    format_mean,
    format_reward,
    format_reward_change,
    one_line,
    success_note,
)
from dart.report._text import format_change, format_error, format_rows
from dart.store._warmup import PROGRESS, STEPS

_METRICS = ("entropy", "kl", "teacher_kl", "clip_fraction", "grad_norm", "logprob_gap")
_STATES = {"crashed": "crashed (it ended without saying why; the same command resumes it)"}


def format_summary(summary: Summary) -> str:
    counts = summary.episodes
    rows = [
        ("State", _STATES.get(summary.state, summary.state)),
        ("Model", f"{summary.model}, version {summary.policy_version}"),
        (
            "Episodes",
            f"{counts.scored} scored, {counts.fault} faults, "
            f"{counts.cancelled} cancelled, {counts.running} running",
        ),
        ("Success", _success(summary)),
        *_rewards(summary),
    ]
    if summary.groups:
        states = sorted(summary.groups.items(), key=lambda item: -item[1])
        rows.append(("Groups", ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in states)))
    rows += _evaluated(summary)
    if summary.fates:
        rows.append(("Use", _fates(summary)))
    if summary.metrics:
        rows.append(_last_update(summary.metrics))
    if reported := [f"{name} {mean:.3g}" for name, mean in summary.metrics.items() if "/" in name]:
        rows.append(("Reported", ", ".join(reported)))  # by plug-ins, as in "loss/bonus"
    if summary.checkpoint:
        rows.append(("Checkpoint", summary.checkpoint))
    elif summary.policy_version:
        rows.append(("Checkpoint", f"that of version {summary.policy_version} is missing"))
    if summary.best_checkpoint not in (None, summary.checkpoint):
        rows.append(("Best", str(summary.best_checkpoint)))
    if summary.set_aside:
        reasons = (f"{task}: {why.splitlines()[0]}" for task, why in summary.set_aside.items())
        rows.append(("Set aside", "\n".join(reasons)))
    if summary.last_fault:
        rows.append(("Last fault", headline(summary.last_fault)))
    if summary.incidents:
        last = summary.incidents[-1]
        rows.append(("Restarted", f"{last.source}, after {headline(last.error)}"))
    if summary.error:
        rows.append(("Error", format_error(summary.error)))
    return format_rows(rows)


def _success(summary: Summary) -> str:
    if summary.success_rate is None:
        return f"unknown: no episode is scored{_left_out(summary)}"
    over = ", over all versions" if summary.policy_version else ""
    lines = [f"{summary.success_rate:.1%} of scored episodes{over}{_left_out(summary)}"]
    lines += [_tag(tag, rate, summary) for tag, rate in summary.by_tag.items()]
    lines += [_period(period, summary) for period in summary.periods]
    lines += success_note(
        summary.success_at, is_set=summary.success_at_is_set, binary=summary.rewards_are_binary
    )
    return "\n".join(lines)


def _left_out(summary: Summary) -> str:
    text = f"; {summary.given_up} given up" if summary.given_up else ""
    if summary.set_aside:
        text += f"; tasks not played in full: {len(summary.set_aside)}"
    return text


def _tag(tag: str, rate: Rate, summary: Summary) -> str:
    given_up = f"; {rate.given_up} given up" if rate.given_up else ""
    success = f"{rate.success_rate:.1%} of {rate.n} on {one_line(tag)} tasks"
    return success + _with_reward(rate.mean_reward, summary) + given_up


def _period(period: Period, summary: Summary) -> str:
    when = f"after a change of {', '.join(period.changed)}" if period.changed else "at first"
    if period.success_rate is None:
        return f"none scored {when}"
    success = f"{period.success_rate:.1%} of {period.n} {when}"
    return success + _with_reward(period.mean_reward, summary)


def _with_reward(mean: float | None, summary: Summary) -> str:
    if mean is None or summary.rewards_are_binary:
        return ""
    return f", mean reward {format_reward(mean)}"


def _rewards(summary: Summary) -> Iterator[tuple[str, str]]:
    """Rewards of 0 or 1 say no more than the success rate."""
    if summary.mean_reward is not None and not summary.rewards_are_binary:
        mean = format_mean(summary.mean_reward, summary.reward_low, summary.reward_high)
        yield "Mean reward", mean + (", over all versions" if summary.policy_version else "")
    if summary.scores:
        yield "Components", format_components(summary.scores)


def _evaluated(summary: Summary) -> Iterator[tuple[str, str]]:
    evals = summary.evals
    if evals:
        yield "Evaluated", "\n".join(line for one in evals for line in _evaluation(one, summary))
    if summary.change:
        text = _change(summary, evals[0], summary.change, summary.reward_change)
        if summary.warmup_version and evals[0].version < summary.warmup_version:
            is_alone = evals[-1].version <= summary.warmup_version
            text += "\nby the warm-up alone" if is_alone else "\nby the warm-up and RL together"
        yield "Change", text
    if summary.rl_change:
        start = next(one for one in evals if one.version == summary.warmup_version)
        yield "RL added", _change(summary, start, summary.rl_change, summary.rl_reward_change)


def _evaluation(result: Evaluation, summary: Summary) -> Iterator[str]:
    count = f"{result.n}" if result.n == result.planned else f"only {result.n} of {result.planned}"
    marks = {0: ", before the warm-up", summary.warmup_version: ", after the warm-up"}
    mark = marks.get(result.version, "") if summary.warmup_version else ""
    yield (
        f"version {result.version:<4}{result.success_rate:>7.1%}  "
        f"({count} episodes, 95% interval {result.low:.0%} to {result.high:.0%}){mark}"
    )
    if result.mean_reward is not None and not summary.rewards_are_binary:
        mean = format_mean(result.mean_reward, result.reward_low, result.reward_high)
        yield f"  mean reward {mean}"
    if result.scores:
        yield f"  {format_components(result.scores)}"


def _change(summary: Summary, before: Evaluation, success: Change, reward: Change | None) -> str:
    """From `before` to the last evaluation."""
    after = summary.evals[-1]
    rates = f"{before.success_rate:.1%} before, {after.success_rate:.1%} after"
    lines = [f"{rates}: {format_change(success)}"]
    if reward and not summary.rewards_are_binary:
        lines.append(f"mean reward {format_reward_change(reward)}")
    if unscored := before.planned - before.n + after.planned - after.n:
        lines.append(f"without {unscored} episodes that are not scored")
    return "\n".join(lines)


def _last_update(metrics: dict[str, float]) -> tuple[str, str]:
    names = ("loss", *_METRICS) if PROGRESS in metrics else _METRICS
    shown = [f"{name.replace('_', ' ')} {metrics[name]:.2g}" for name in names if name in metrics]
    if PROGRESS not in metrics:
        return "Last update", ", ".join(shown)
    done = f"{int(metrics[PROGRESS] * 100)}% done in {metrics[STEPS]:.0f} steps"
    return "Warm-up", ", ".join([done, *shown])


def _fates(summary: Summary) -> str:
    lines = [f"{'':<26}{'episodes':>8}{'steps':>7}{'reward':>8}"]
    for one in summary.fates:
        name = f"{one.fate}: {one.reason.replace('_', ' ')}" if one.reason else one.fate
        is_plain = summary.rewards_are_binary
        mean = f"{one.mean_reward:.2f}" if is_plain else format_reward(one.mean_reward)
        lines.append(f"{name:<26}{one.n:>8}{one.mean_steps:>7.1f} {mean:>7}")
    if summary.pool_episodes:
        lines.append(f"{'added from the pool':<26}{summary.pool_episodes:>8}")
    return "\n".join(lines + [f"Skew: {skew}." for skew in summary.skews])
