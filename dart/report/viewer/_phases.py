"""What an episode's environment was doing at each moment."""

from collections.abc import Iterator

from dart.store import Attempt, Times

Phase = tuple[str, float, float]


def phases_of(attempt: Attempt, times: Times, now: float, *, own_agent: bool) -> Iterator[Phase]:
    """One after another, without gaps. Of calls that overlap, each moment counts once."""
    at = attempt.started_at
    between = "pruned" if attempt.steps and not times[1] else "agent" if own_agent else "settling"
    for name, until in _ends(attempt, times, now, between):
        if until is not None and until > at:
            yield name, at, until
            at = until


def _ends(
    attempt: Attempt, times: Times, now: float, between: str
) -> Iterator[tuple[str, float | None]]:
    marks, steps = times
    yield "queued", marks.get("booting")
    yield "booting", marks.get("booted", marks.get("opened"))
    yield "setting up", marks.get("opened")
    for step in sorted(steps, key=lambda step: step.started_at):
        yield between, step.observed_at or step.started_at
        yield "waiting", step.started_at
        yield "generating", step.ended_at
    yield between, marks.get("scoring")
    yield "scoring", marks.get("scored")
    last = "closing" if attempt.outcome == "scored" else attempt.outcome
    yield last, now if attempt.outcome == "running" else attempt.ended_at
