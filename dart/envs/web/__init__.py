"""Any web app, from a table of tasks, in headless Chromium.

_rows     reads the table, and `_options` the settings
_apps     starts or resets the app's server, so that no episode sees another's work
browser/  is the child process, with a fresh browser context for each episode
"""

from dart.config import Config, Needs
from dart.envs._base import EnvProvider
from dart.envs.web._options import SCREEN_SIZE, Options, conflicts


@Needs(
    screen_size=SCREEN_SIZE,
    task_table=True,
    never_ends=True,
    options=Options.__struct_fields__,
    reads=[
        "env.urls",
        "env.settle_after_reset",
        "env.settle_after_action",
        "env.observe",
        "env.browser",
    ],
    defaults={"env.timeout": 120, "env.settle_after_reset": 10},
    conflicts=conflicts,
    extras=["browser"],
    slot_name="tab",
    off_screen="ignored",
    limits_starts=True,
)
def create(config: Config) -> EnvProvider:
    """Make the provider of a web app's episodes."""
    from dart.envs.web._provider import Web

    return Web(config)
