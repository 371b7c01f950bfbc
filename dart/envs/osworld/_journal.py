"""The VMs that a run may have to stop, kept on disk so that a crash leaks none."""

from functools import partial
from pathlib import Path

import anyio
import msgspec
from msgspec import Struct

from dart._support.copies import is_live_original
from dart._support.files import replace_when_whole
from dart._support.runtime import runtime
from dart.config import ConfigError


class Intent(Struct, eq=False):
    """A start whose VM's id is not known."""

    listed: list[str]
    """The ids that existed before it, but for those that the run was using."""
    earliest: float
    """With `latest`, when its VM can have started, by the server's clock."""
    latest: float


class Claims(Struct):
    vms: set[str] = set()
    intents: list[Intent] = []
    folder: str = ""
    """Where the run that made these claims was."""


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing = anyio.Lock()
        self._written = b""
        self.claims: dict[str, Claims] = {}
        """By server address."""
        try:
            self.claims = msgspec.json.decode(path.read_bytes(), type=dict[str, Claims])
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"{path}: cannot be read ({error}). Stop this run's VMs by hand, then delete it."
            ) from None

    def disown_copied_claims(self) -> set[str]:
        """Forget claims that were copied from a run that is still live, and give its folder."""
        originals = set()
        for claims in self.claims.values():
            if claims.folder and is_live_original(Path(claims.folder), self._path.parent):
                originals.add(claims.folder)
                claims.vms.clear()
                claims.intents.clear()
            claims.folder = str(self._path.parent.absolute())
        return originals

    async def save(self) -> None:
        def write(data: bytes) -> None:
            with replace_when_whole(self._path) as file:
                file.write(data)

        async with self._writing:
            # One write serves all who waited for it.
            if (data := msgspec.json.encode(self.claims)) != self._written:
                self._written = b""
                await runtime().on_disk(partial(write, data))
                self._written = data
