"""How the settings of several runs differ."""

from collections.abc import Mapping
from typing import Any

import msgspec

from dart.report.viewer._source import Contents, Page
from dart.store import stored_periods

_BOOKKEEPING = (
    *("digests", "eval_baseline", "needs", "periods", "starts", "success_at_is_set"),
    "run.dir",
)
_A_HASH = " (a hash)"
_HASHED = {"code": f"your code{_A_HASH}", "tasks": f"the list of tasks{_A_HASH}"}
_OPTIONAL_SECTIONS = ("warmup", "train", "teacher", "judge")
_MAX_LENGTH = 300


def setting_differences(runs: Mapping[str, Contents]) -> Page:
    """A row for each setting that differs, with its text in each run that has it.

    Trajectories have no settings, and are left out.
    """
    known = {name: run.settings for name, run in runs.items() if run.settings}
    flat = [_flattened(settings) | _hashes(settings) for settings in known.values()]
    rows = []
    for section in _OPTIONAL_SECTIONS:
        present = ["set" if settings.get(section) else None for settings in known.values()]
        if len(set(present)) > 1:
            rows.append({"key": f"[{section}]", "values": present})
    for key in sorted({key for own in flat for key in own}):
        texts = [own.get(key) for own in flat]
        pairs = zip(texts, known.values(), strict=True)
        if len({text for text, settings in pairs if _could_have(settings, key)}) > 1:
            rows.append({"key": key, "values": [_cut_short(text) for text in texts]})
    unhashed = [name for name, settings in known.items() if "digests" not in settings]
    return {"names": [*known], "rows": rows, "unhashed": unhashed}


def _could_have(settings: Mapping[str, Any], key: str) -> bool:
    """A run without a whole section has one row for that, and none for each of its keys."""
    section = key.partition(".")[0]
    if key.endswith(_A_HASH) and key not in _HASHED.values() and "digests" not in settings:
        return False
    return section not in _OPTIONAL_SECTIONS or bool(settings.get(section))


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
    """A run stores only a hash of its code, its tasks, and options that may hold secrets."""
    periods = stored_periods(settings)
    conditions = periods[-1].conditions if periods else {}
    hashes = {label: conditions[key] for key, label in _HASHED.items() if key in conditions}
    return hashes | {key + _A_HASH: digest for key, digest in settings.get("digests", {}).items()}


def _cut_short(text: str | None) -> str | None:
    return f"{text[:_MAX_LENGTH]}…" if text and len(text) > _MAX_LENGTH else text
