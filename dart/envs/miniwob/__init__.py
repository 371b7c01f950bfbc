"""MiniWoB++ pages in headless Chromium, which a child process drives through Playwright."""

from collections.abc import Iterator

from dart.config import Config, Conflict, Needs
from dart.envs._base import EnvProvider

SCREEN_SIZE = (160, 210)


def _conflicts(config: Config) -> Iterator[Conflict]:
    tasks = config.tasks
    if not (tasks.names or tasks.file or tasks.generator):
        yield (
            ("tasks.names", "tasks.file", "env.kind", "agent.kind"),
            'is missing. Add names = ["click-button"] under [tasks].',
        )


@Needs(
    screen_size=SCREEN_SIZE,
    reads=[
        "tasks.root",
        "env.settle_after_reset",
        "env.settle_after_action",
        "env.observe",
        "env.browser",
        "env.reload",
    ],
    conflicts=_conflicts,
    extras=["browser"],
    slot_name="tab",
    off_screen="ignored",
    limits_starts=True,
)
def create(config: Config) -> EnvProvider:
    """Make the provider of MiniWoB++ pages."""
    from dart.envs.miniwob._provider import MiniWob

    return MiniWob(config)
