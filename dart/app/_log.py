"""The run's JSON log. It touches no global logging set-up."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from dart._support.runtime import runtime
from dart.app._progress import Observer
from dart.records import Event

_OWN_FIELDS = ("event", "level", "timestamp", "message")


@contextmanager
def open_log(path: Path, observer: Observer) -> Iterator[FilteringBoundLogger]:
    """An event with a `message` is also told to the user."""

    def deliver(_: object, level: str, event: EventDict) -> str:
        if message := event.get("message"):
            observer.tell(message, warning=level != "info")
        now = runtime().now()
        event["timestamp"] = f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        with suppress(OSError, UnicodeError):  # a full disk is for the store to report
            file.write(msgspec.json.encode(event, enc_hook=str) + b"\n")
        data = {name: value for name, value in event.items() if name not in _OWN_FIELDS}
        observer.hear(Event(event["event"], now, event["level"], message or "", data))
        return ""

    with path.open("ab", buffering=0) as file:
        yield structlog.wrap_logger(
            structlog.ReturnLogger(),
            processors=[structlog.processors.add_log_level, deliver],
            wrapper_class=structlog.make_filtering_bound_logger(0),
        )
