"""A real Linux desktop with no VM. The names in `__all__` are public, for tasks of your own.

_sandbox  starts bubblewrap, in which `guest/` runs the display and serves the coordinator
_system   knows what the host must have, and installs it
tasks/    are dart's own, and `_osworld` says which of OSWorld's fit
"""

from dart.config import Config, Needs
from dart.envs._base import EnvProvider
from dart.envs.desktop._options import SCREEN_SIZE, Options, conflicts
from dart.envs.desktop._task import DesktopState, DesktopTask

__all__ = ["DesktopState", "DesktopTask"]


@Needs(
    screenshots=True,
    screen_size=SCREEN_SIZE,
    shell=True,
    never_ends=True,
    options=Options.__struct_fields__,
    reads=[
        "tasks.root",
        "env.settle_after_reset",
        "env.settle_after_action",
        "osworld.python",
        "osworld.cache",
    ],
    defaults={"env.timeout": 300, "env.settle_after_reset": 20, "env.settle_after_action": 5},
    conflicts=conflicts,
    slot_name="desktop",
    off_screen="clamped",
    limits_starts=True,
    typical_times={"setup": 3, "act": 0.5, "score": 0.1},
)
def create(config: Config) -> EnvProvider:
    """Make the provider of sandboxed desktops."""
    from dart.envs.desktop._provider import Desktops

    return Desktops(config)
