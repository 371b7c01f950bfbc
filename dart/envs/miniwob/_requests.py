"""What the browser process is asked. `tab` names one episode's page."""

from msgspec import Struct

from dart.records import Action


class Launch(Struct, tag=True):
    executable: str | None
    """None for the browser that Playwright installed."""


class Ping(Struct, tag=True):
    pass


class Open(Struct, tag=True):
    tab: int
    url: str
    seed: int
    settle: float
    reload: bool
    """False lets the episode start in a page that has played this task before."""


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


Request = Launch | Ping | Open | Observe | Act | Score | Close
