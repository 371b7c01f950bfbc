"""How the settings of several runs differ."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from dart.report.viewer._source import Contents, Page
from dart.store import stored_periods

_BOOKKEEPING = ("needs", "periods", "starts", "eval_baseline", "success_at_is_set", "run.dir")
_HASHED = {"code": "your code (a hash)", "tasks": "the list of tasks (a hash)"}
_MAX_LENGTH = 300


def setting_differences(runs: Sequence[Contents]) -> list[Page]:
    """A row for each setting that differs, with its text in each run that has it."""
    flat = [_flattened(run.settings) | _hashes(run.settings) for run in runs]
    keys = dict.fromkeys(key for own in flat for key in own)
    rows = []
    for key in keys:
        texts = [own.get(key) for own in flat]
        known = {text for text, run in zip(texts, runs, strict=True) if run.settings}
        if len(known) > 1:
            rows.append({"key": key, "values": [_cut_short(text) for text in texts]})
    return rows


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if key in _BOOKKEEPING or value is None:
            continue
        if isinstance(value, dict):
            flat |= _flattened(value, f"{key}.")
        else:
            is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
            flat[key] = msgspec.json.encode(int(value) if is_whole else value).decode()
    return flat


def _hashes(settings: Mapping[str, Any]) -> dict[str, str]:
    """An edited reward or table changes no setting, but the run has stored a hash of it."""
    periods = stored_periods(settings)
    conditions = periods[-1].conditions if periods else {}
    return {label: conditions[key] for key, label in _HASHED.items() if key in conditions}


def _cut_short(text: str | None) -> str | None:
    return f"{text[:_MAX_LENGTH]}…" if text and len(text) > _MAX_LENGTH else text
