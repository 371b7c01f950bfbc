"""What a task of the desktop is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from dart.records import Action


class DesktopState(Struct, frozen=True):
    """What the agent has left. Paths start from the home, whose hidden folders are left out."""

    files: dict[str, bytes] = {}
    """A file over 4 MiB is left out, and so is all that comes after 2,000 files or 32 MiB."""
    folders: set[str] = set()
    executables: set[str] = set()
    windows: list[str] = []
    """Their titles."""
    active_window: str = ""

    def text(self, path: str) -> str:
        """Return a file's text without white space at its ends, or nothing if it is missing."""
        return self.files.get(path, b"").decode(errors="replace").strip()


@dataclass(frozen=True, kw_only=True)
class DesktopTask:
    """One instance of a task. A function of a `random.Random` gives it."""

    instruction: str
    check: Callable[[DesktopState], float | Mapping[str, object]]
    """Gives the reward. It runs outside the sandbox, and whatever it raises is a fault."""
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    """What the home holds at the start. A name that ends in a slash is an empty folder."""
    start: Sequence[Sequence[str]] = ()
    """Commands that each open one window, in this order."""
    solution: Sequence[Action] = ()
    """One action for each step."""
