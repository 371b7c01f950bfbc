"""Episodes' keys, and keeping a reward from using that of an episode which is still playing."""

import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dart.actors import Signal

_KEY = re.compile(r"dart-key-[\w-]{43}")


def new_key() -> str:
    """Make the key for an episode."""
    return f"dart-key-{secrets.token_urlsafe(32)}"


class KeyVariables:
    """The variables of dart's own process into which a function agent has put its key.

    They hold the key of the episode that started last. A reward's client would read it there,
    and its calls would become that episode's steps.
    """

    def __init__(self) -> None:
        self._is_lent = False
        self._returned = Signal()

    @asynccontextmanager
    async def lend_to_reward(self, key: str) -> AsyncIterator[None]:
        """Put the scored episode's key into those variables, if any, for one reward at a time."""
        if not _names_with_a_key():
            yield
            return
        await self.wait_until_free()
        for name in _names_with_a_key():
            os.environ[name] = _KEY.sub(key, os.environ[name])
        self._is_lent = True
        try:
            yield
        finally:
            self._is_lent = False
            self._returned.notify()

    async def wait_until_free(self) -> None:
        """Return once they may be overwritten. Each reward's deadline bounds the wait."""
        while self._is_lent:
            await self._returned.subscribe().wait()


def _names_with_a_key() -> list[str]:
    return [name for name, value in os.environ.items() if _KEY.search(value)]
