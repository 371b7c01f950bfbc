"""The keys of `env.options` for a web app."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct

from dart.config import Config, Conflict, folder_of
from dart.envs._options import option_conflicts, read_options
from dart.envs.web._addresses import PORT, is_web_address, origin_of

SCREEN_SIZE = (1280, 720)

Side = Annotated[int, Meta(ge=64, le=4096)]
Text = Annotated[str, Meta(min_length=1)]


class Options(Struct, frozen=True):
    screen: tuple[Side, Side] = SCREEN_SIZE
    allow: tuple[Text, ...] = ()
    """More origins and folders that pages may use."""
    background: tuple[Annotated[str, Meta(pattern="^/")], ...] = ()
    """How the paths start of requests that stay open, and are not waited for."""
    login: str = ""
    """A file with cookies and local storage, as Playwright saves them."""
    server: tuple[str, ...] = ()
    """The command that starts the app. With `{port}` in it, each episode gets an instance."""
    reset: Text | tuple[str, ...] = ()
    """An address to POST to, or a command, that undoes what an episode did to the app."""
    shared: bool = False
    """The app keeps no state on its server, so episodes may use one instance at once."""

    @property
    def takes_a_port(self) -> bool:
        return any(PORT in argument for argument in self.server)

    @property
    def has_an_instance_each(self) -> bool:
        return self.takes_a_port and not (self.shared or self.reset)


def conflicts(config: Config) -> Iterator[Conflict]:
    yield from option_conflicts(config, Options)
    options = read_options(config, Options)
    key = ("env.options",)
    if options.shared and options.reset:
        yield key, "has shared and reset, and a reset would undo other episodes. Keep one."
    if config.env.urls and options.takes_a_port:
        yield ("env.urls", "env.options"), f"is set, and the server's {PORT} decides. Remove it."
    for entry in options.allow:
        is_origin = is_web_address(entry) and origin_of(entry)
        if not (is_origin or (folder_of(config) / entry).is_dir()):
            yield key, f'allows {entry!r}, which is no folder and no origin like "https://a.org".'
    if max(config.env.settle_after_reset, config.env.settle_after_action) >= config.env.timeout:
        yield ("env.timeout",), "leaves no time for a page to settle. Raise it."
