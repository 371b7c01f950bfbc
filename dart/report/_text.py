"""Summaries and errors as plain text."""

import re
import textwrap
from collections.abc import Iterable

from dart.actors import ErrorDict, headline
from dart.records import Change, Evaluation, Period, Rate, Summary

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_METRICS = ("entropy", "kl", "clip_fraction", "grad_norm", "logprob_gap")
_STATES = {"crashed": "crashed (it ended without saying why; the same command resumes it)"}


def printable(text: str) -> str:
    """Text from a model, page or log must not be able to steer the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def format_error(error: ErrorDict) -> str:
    """dart's own errors explain themselves. Any other comes with its type and traceback."""
    if error["module"].startswith("dart."):
        text = error["message"]
    else:
        module = "" if error["module"] == "builtins" else f"{error['module']}."
        text = f"{module}{headline(error)}"
        if error["traceback"] and not error["children"]:
            text += f"\nTraceback (most recent call last):\n{error['traceback'].rstrip()}"
    # Concurrent episodes tend to fail alike.
    for child in {headline(child): child for child in error["children"]}.values():
        text += "\n" + textwrap.indent(format_error(child), "  ")
    if error["cause"]:
        text += f"\nCaused by: {format_error(error['cause'])}"
    return printable(text)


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
    ]
    if summary.groups:
        states = sorted(summary.groups.items(), key=lambda item: -item[1])
        rows.append(("Groups", ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in states)))
    if summary.evals:
        rows.append(("Evaluated", "\n".join(map(_evaluation, summary.evals))))
    if summary.change:
        before = summary.evals[0]
        after = summary.evals[-1]
        rates = f"{before.success_rate:.1%} before, {after.success_rate:.1%} after"
        text = f"{rates}: {format_change(summary.change)}"
        if unscored := before.planned - before.n + after.planned - after.n:
            text += f"\nwithout {unscored} episodes that are not scored"
        rows.append(("Change", text))
    if summary.fates:
        rows.append(("Use", _fates(summary)))
    if summary.metrics:
        shown = [(name, summary.metrics[name]) for name in _METRICS if name in summary.metrics]
        rows.append(("Last update", ", ".join(f"{n.replace('_', ' ')} {v:.2g}" for n, v in shown)))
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


def format_rows(rows: Iterable[tuple[str, str]]) -> str:
    lines = (f"{name:<12}{textwrap.indent(text, ' ' * 12)[12:]}" for name, text in rows)
    return printable("\n".join(lines))


def format_change(change: Change) -> str:
    return (
        f"{change.difference * 100:+.1f} points ({change.n} pairs, "
        f"95% interval {change.low * 100:+.0f} to {change.high * 100:+.0f})"
    )


def _success(summary: Summary) -> str:
    if summary.success_rate is None:
        return f"unknown: no episode is scored{_left_out(summary)}"
    over = ", over all versions" if summary.policy_version else ""
    lines = [f"{summary.success_rate:.1%} of scored episodes{over}{_left_out(summary)}"]
    lines += [_tag(tag, rate) for tag, rate in summary.by_tag.items()]
    lines += map(_period, summary.periods)
    return "\n".join(lines)


def _left_out(summary: Summary) -> str:
    text = f"; {summary.given_up} given up" if summary.given_up else ""
    if summary.set_aside:
        text += f"; tasks not played in full: {len(summary.set_aside)}"
    return text


def _tag(tag: str, rate: Rate) -> str:
    given_up = f"; {rate.given_up} given up" if rate.given_up else ""
    return f"{rate.success_rate:.1%} of {rate.n} on {tag} tasks{given_up}"


def _period(period: Period) -> str:
    when = f"after a change of {', '.join(period.changed)}" if period.changed else "at first"
    if period.success_rate is None:
        return f"none scored {when}"
    return f"{period.success_rate:.1%} of {period.n} {when}"


def _evaluation(result: Evaluation) -> str:
    count = f"{result.n}" if result.n == result.planned else f"only {result.n} of {result.planned}"
    return (
        f"version {result.version:<4}{result.success_rate:>7.1%}  "
        f"({count} episodes, 95% interval {result.low:.0%} to {result.high:.0%})"
    )


def _fates(summary: Summary) -> str:
    lines = [f"{'':<26}{'episodes':>8}{'steps':>7}{'reward':>8}"]
    for one in summary.fates:
        name = f"{one.fate}: {one.reason.replace('_', ' ')}" if one.reason else one.fate
        lines.append(f"{name:<26}{one.n:>8}{one.mean_steps:>7.1f}{one.mean_reward:>8.2f}")
    if summary.pool_episodes:
        lines.append(f"{'added from the pool':<26}{summary.pool_episodes:>8}")
    return "\n".join(lines + [f"Skew: {skew}." for skew in summary.skews])
