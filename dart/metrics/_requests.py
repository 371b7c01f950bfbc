"""What the coordinator asks of a sink's process."""

from typing import Any

from msgspec import Struct


class Open(Struct, tag=True):
    sink: str
    folder: str
    run_id: str
    run_name: str
    settings: dict[str, Any]
    """Without secrets."""


class Point(Struct):
    axis: str
    """What `step` counts: `version` or `episode`."""
    step: int
    time: float
    values: dict[str, float]


class Write(Struct, tag=True):
    points: list[Point]


class Close(Struct, tag=True):
    pass


Request = Open | Write | Close
