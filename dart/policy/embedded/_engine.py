"""The one task that touches the model."""

import traceback
from dataclasses import dataclass

import anyio

from dart.actors import Envelope, Mailbox
from dart.policy.embedded._batch import Batch, Generation
from dart.policy.embedded._model import ServedModel

_MAX_QUEUED = 1024
_MAX_RUNNING = 64


@dataclass
class AddAdapter:
    """Load the adapter in `folder` under the name `adapter`."""

    adapter: str
    folder: str


@dataclass
class RemoveAdapter:
    """Unload an adapter, once no generation uses it."""

    adapter: str


@dataclass
class ReplaceWeights:
    """Take the full weights of the model or checkpoint `name`."""

    name: str


Job = Generation | AddAdapter | RemoveAdapter | ReplaceWeights


class Engine:
    """Does the jobs in its mailbox. Generations advance together, a token at a time."""

    def __init__(self, model: ServedModel) -> None:
        self.mailbox = Mailbox[Job, None]("the engine", _MAX_QUEUED)
        self._model = model
        self._running: dict[Generation, Envelope[Job, None]] = {}
        self._batches: dict[str | None, Batch] = {}
        self._retired: set[str] = set()

    async def run(self) -> None:
        """Work until cancelled, taking in new jobs between tokens."""
        while True:
            if not self._running:
                await self._accept(await self.mailbox.receive())
            while len(self._running) < _MAX_RUNNING and (mail := self.mailbox.receive_nowait()):
                await self._accept(mail)
            if self._running:
                await self._advance_oldest()
            self._drop_finished()

    async def _accept(self, envelope: Envelope[Job, None]) -> None:
        job = envelope.message
        if isinstance(job, Generation):
            self._running[job] = envelope
        elif isinstance(job, RemoveAdapter):
            self._retired.add(job.adapter)
            envelope.reply(None)
        else:
            try:
                await anyio.to_thread.run_sync(self._load, job)
                envelope.reply(None)
            except Exception as error:  # noqa: BLE001 - bad weights must not stop the server
                traceback.print_exc()
                envelope.fail(error)

    def _load(self, job: AddAdapter | ReplaceWeights) -> None:
        if isinstance(job, AddAdapter):
            self._model.add_adapter(job.adapter, job.folder)
        else:
            self._model.replace_weights(job.name)

    async def _advance_oldest(self) -> None:
        """Serving the oldest request's adapter starves no one, and seldom switches adapters."""
        adapter = next(iter(self._running)).adapter
        rows = [row for row in self._running if row.adapter == adapter]
        batch = self._batches.setdefault(adapter, Batch(self._model, adapter))
        try:
            await anyio.to_thread.run_sync(batch.advance, rows)
        except Exception as error:  # noqa: BLE001 - such as running out of memory for this batch
            traceback.print_exc()
            for row in rows:
                self._running.pop(row).fail(error)

    def _drop_finished(self) -> None:
        """Answer the generations that are over, and free the batches and adapters they held."""
        for row, envelope in list(self._running.items()):
            if row.finish_reason or envelope.abandoned:
                self._running.pop(row).reply(None)
        in_use = {row.adapter for row in self._running}
        self._batches = {name: batch for name, batch in self._batches.items() if name in in_use}
        for adapter in self._retired - in_use:
            self._retired.remove(adapter)
            self._model.remove_adapter(adapter)
