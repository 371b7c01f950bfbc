"""What a browser process is asked. `tab` names one episode's page."""

from msgspec import Struct

from dart.records import Action


class Launch(Struct, tag=True):
    executable: str | None
    """None for the browser that Playwright installed."""


class Ping(Struct, tag=True):
    pass


class Open(Struct, tag=True):
    """Each environment has a subclass, with what it needs to start an episode."""

    tab: int


class Observe(Struct, tag=True):
    tab: int
    screenshot: bool


class Act(Struct, tag=True):
    tab: int
    action: Action
    settle: float


class Score(Struct, tag=True):
    tab: int


class Close(Struct, tag=True):
    tab: int


CommonRequest = Launch | Ping | Observe | Act | Score | Close
