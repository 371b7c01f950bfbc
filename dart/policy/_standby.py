"""Leaves out one of several model servers while it fails, and takes it back when it answers."""

import math
from collections.abc import Awaitable, Callable

import anyio
from structlog.typing import FilteringBoundLogger

from dart.actors import Fault, Signal
from dart.policy._replica import Replica

_RETRY_SECONDS = 5
_VERDICT_SECONDS = 10


class Standby:
    """Probes each server that is in doubt, so that no episode or publication has to try it.

    A probe asks for the newest weights, so a server has loaded those before it serves again.
    A lone server is not watched, since its failure is an outage.
    """

    def __init__(
        self, probe: Callable[[Replica], Awaitable[None]], log: FilteringBoundLogger
    ) -> None:
        self._probe = probe
        self._log = log
        self._watched: list[Replica] = []
        self._lost_at = -math.inf
        self._decided = Signal()

    async def watch(self, replica: Replica) -> None:
        """Look into every doubt about this server, until cancelled."""
        self._watched.append(replica)
        try:
            while True:
                await replica.wait_for_doubt()
                if replica.left_out:
                    await anyio.sleep(_RETRY_SECONDS)
                try:
                    await self._probe(replica)
                except Fault as fault:
                    self.leave_out(replica, fault)
                else:
                    self._take_back(replica)
        finally:
            self._watched.remove(replica)
            self._decided.notify()

    def leave_out(self, replica: Replica, fault: Fault) -> None:
        """Send the server no more work while another can do it, and tell the user once."""
        replica.doubt()
        if replica in self._watched and not replica.left_out:
            replica.left_out = True
            self._lost_at = anyio.current_time()
            message = f"Leaving out {replica} until it answers again: {fault}"
            self._log.warning("server_left_out", server=replica.name, message=message)
            self._decided.notify()

    async def lost_one_since(self, moment: float) -> bool:
        """Tell whether a server stopped answering after `moment`. A probe gets a short wait."""
        with anyio.move_on_after(_VERDICT_SECONDS):
            while self._lost_at < moment and self._is_undecided():
                await self._decided.subscribe().wait()
        return self._lost_at >= moment or self._is_undecided()

    def _is_undecided(self) -> bool:
        return any(replica.in_doubt and not replica.left_out for replica in self._watched)

    def _take_back(self, replica: Replica) -> None:
        if replica.left_out:
            message = f"Using {replica} again."
            self._log.info("server_back", server=replica.name, message=message)
        replica.in_doubt = False
        replica.left_out = False
        self._decided.notify()
