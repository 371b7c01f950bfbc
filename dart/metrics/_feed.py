"""Feeds one sink. Whatever goes wrong with it is a warning, and it is tried again."""

import os
from collections.abc import Callable

import anyio
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart._support.runtime import runtime
from dart.actors import describe, headline, keep_secret, open_worker
from dart.config import Config, ConfigError, public_settings, require_extra
from dart.metrics._points import Rollouts, Unsent
from dart.metrics._requests import Close, Open, Write
from dart.store import Reader, Store

_INTERVAL = 10
_CALL_TIMEOUT = 180
_LAST_TIMEOUT = 25
_MAX_RETRY_DELAY = 900


def sinks_of(config: Config) -> list[str]:
    """The sinks that the config turns on, each under the name of its extra."""
    wanted = {"tensorboard": config.metrics.tensorboard, "wandb": config.metrics.wandb}
    return [name for name, setting in wanted.items() if setting]


class Feed:
    """Sends a run's figures to one sink, which runs in a child process."""

    def __init__(
        self,
        sink: str,
        config: Config,
        store: Store,
        reader: Reader,
        episodes: Callable[[], Rollouts],
        log: FilteringBoundLogger,
    ) -> None:
        self._sink = sink
        self._config = config
        self._store = store
        self._reader = reader
        self._episodes = episodes
        self._log = log
        self._folder = store.folder.path / "metrics"
        self._ending = anyio.Event()
        self._warned = False

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Feed the sink until cancelled, and then a little longer for the last figures."""
        feeding = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_trying, feeding)
            try:
                task_status.started()
                await anyio.sleep_forever()
            finally:
                self._ending.set()
                feeding.deadline = anyio.current_time() + _LAST_TIMEOUT

    async def _keep_trying(self, scope: anyio.CancelScope) -> None:
        """If the run ends between two tries, the second comes at once."""
        delays = backoff(2 * _INTERVAL, _MAX_RETRY_DELAY)
        with scope:
            while True:
                try:
                    await self._feed()
                    return
                except ConfigError as error:
                    self._warn(str(error))
                    return
                except Exception as error:  # noqa: BLE001 - a sink never stops a run
                    self._warn(headline(describe(error)))
                if self._ending.is_set():
                    return
                await self._ends_within(next(delays))
        self._warn("It took too long at the end.")

    async def _feed(self) -> None:
        require_extra(self._sink)
        keep_secret(os.environ.get("WANDB_API_KEY", ""))
        folder = self._store.folder
        await runtime().on_disk(lambda: self._folder.mkdir(exist_ok=True))
        unsent = Unsent(self._store, self._reader, self._folder / f"{self._sink}.json")
        manifest = folder.read_manifest()
        assert manifest is not None
        settings = public_settings(self._config)
        opening = Open(self._sink, str(self._folder), manifest.id, folder.path.name, settings)
        log = folder.logs / f"{self._sink}.log"
        async with open_worker(self._sink, "dart.metrics", log=log) as worker:
            await worker.call(opening, bool, timeout=_CALL_TIMEOUT)
            self._warned = False
            last = False
            while not last:
                last = await self._ends_within(_INTERVAL)
                if points := await unsent.take(self._episodes(), last=last):
                    await worker.call(Write(points), bool, timeout=_CALL_TIMEOUT)
                    await runtime().on_disk(unsent.confirm)
            await worker.call(Close(), bool, timeout=_CALL_TIMEOUT)

    async def _ends_within(self, seconds: float) -> bool:
        with anyio.move_on_after(seconds):
            await self._ending.wait()
        return self._ending.is_set()

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            message = f"metrics.{self._sink} is not being written, and the run goes on. {reason}"
            self._log.warning("sink_failed", sink=self._sink, message=message)
