"""How the browser process is asked to start an episode in a web app."""

from dart.envs._browser.requests import Open
from dart.envs.web._login import Login
from dart.envs.web._rows import WebTask

CHANGED_THE_SERVER = "dart.changed_the_server"
"""A key beside the reward: whether a page sent its server anything but a read."""


class OpenApp(Open):
    task: WebTask
    url: str
    seed: int
    screen: tuple[int, int]
    origins: list[str]
    """With `folders`, all that its pages may reach."""
    folders: list[str]
    background: list[str]
    login: Login | None
    settle: float
    timeout: float
    """Seconds that scoring may take."""
