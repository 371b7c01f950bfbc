"""OSWorld tasks in VMs that are leased from emulator servers, or started in Docker."""

import shutil
from collections.abc import Iterator

from dart.config import Config, Conflict, Needs
from dart.envs._base import EnvProvider

SCREEN_SIZE = (1920, 1080)


def _conflicts(config: Config) -> Iterator[Conflict]:
    env = config.env
    if not (config.tasks.names or config.tasks.file):
        yield ("tasks.file", "tasks.names"), "is missing. Name a task list under [tasks]."
    if config.osworld.docker:
        for key in {"env.urls", "env.token"}.intersection(config.origin.written):
            yield (key, "osworld.docker"), "is for an emulator server, and Docker needs none."
    elif not env.urls:
        yield (
            ("env.urls",),
            'is missing. Add the emulator server, urls = ["http://127.0.0.1:50003"], under [env], '
            "set OSWORLD_BASE_URL, or set osworld.docker = true.",
        )
    if not (env.token or config.osworld.docker):
        yield ("env.token",), "is missing. Set OSWORLD_TOKEN, in the environment or in .env."
    if not config.tasks.root:
        yield ("tasks.root",), "is missing. Name the folder that holds <domain>/<id>.json."
    python = config.osworld.python
    if python and not shutil.which(python):
        yield ("osworld.python",), f"names {python}, which is not a program. Correct or remove it."
    if max(env.settle_after_reset, 3 * env.settle_after_action) >= env.timeout:
        yield ("env.timeout",), "leaves no time for the screen to settle. Raise it."


@Needs(
    screenshots=True,
    screen_size=SCREEN_SIZE,
    shell=True,
    reads=[
        "tasks.root",
        "env.urls",
        "env.token",
        "env.settle_after_reset",
        "env.settle_after_action",
        "osworld.upstream_rules",
        "osworld.boot_timeout",
        "osworld.python",
        "osworld.cache",
        "osworld.docker",
    ],
    # OSWorld's own client reads these variables.
    defaults={"env.urls": "${OSWORLD_BASE_URL}", "env.token": "${OSWORLD_TOKEN}"},
    conflicts=_conflicts,
    slot_name="VM",
    off_screen="clamped",
    limits_starts=True,
    typical_times={"boot": 30, "setup": 30, "act": 2, "score": 5, "stop": 2},
)
def create(config: Config) -> EnvProvider:
    """Make the provider of OSWorld's VMs."""
    from dart.envs.osworld._provider import OsWorld

    return OsWorld(config)
