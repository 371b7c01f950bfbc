"""Whether a metric that raised was broken, or was given what the agent had removed or spoiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Metric = Callable[..., Any]


def forgive_metrics(env: Any) -> None:
    """Have each of the task's metrics give 0 where it raises because of the agent's result."""
    metric = getattr(env, "metric", None)
    if isinstance(metric, list):
        env.metric = [_forgiving(one) for one in metric]
    elif metric:
        env.metric = _forgiving(metric)


def _forgiving(metric: Metric) -> Metric:
    def score(result: Any, *expected: Any, **options: Any) -> Any:
        try:
            return metric(result, *expected, **options)
        except (MemoryError, ImportError):
            raise
        except Exception:
            if _is_missing(result) or _accepts_the_model_answer(metric, result, expected, options):
                return 0
            raise

    return score


def _is_missing(result: Any) -> bool:
    return result is None or (isinstance(result, list) and any(one is None for one in result))


def _accepts_the_model_answer(
    metric: Metric, result: Any, expected: tuple[Any, ...], options: dict[str, Any]
) -> bool:
    """A metric that can compare the expected file with itself failed on the agent's file."""
    files = (result, *expected)
    with suppress(Exception):
        if len(files) == 2 and all(isinstance(one, str) and Path(one).is_file() for one in files):
            metric(*expected, *expected, **options)
            return True
    return False
