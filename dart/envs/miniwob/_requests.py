"""How the browser process is asked to start a MiniWoB++ episode."""

from dart.envs._browser.requests import Open


class OpenPage(Open):
    url: str
    seed: int
    settle: float
    reload: bool
    """False lets the episode start in a page that has played this task before."""
