"""A learner whose checkpoints remember what they were trained on."""

import json
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from dart.actors import ProcessExited, deadline
from dart.learn import Load, Update, Updated
from dart.learn._requests import Prepare
from dart.sim._audit import Lineage
from dart.sim._state import SimulationState

_FILE = "weights.safetensors"


def read_weights(state: SimulationState, folder: str) -> Lineage | None:
    """What the checkpoint in `folder` was trained on. A missing one is a violation."""
    try:
        [digest] = json.loads(Path(folder, _FILE).read_bytes()[8:])
    except FileNotFoundError:
        state.audit.require(False, "nothing is lost", f"{Path(folder).name} is needed, and gone")
        return None
    return state.audit.lineages[digest]


class _Learner:
    def __init__(self, state: SimulationState, risk: Callable[[], None]) -> None:
        self._state = state
        self._risk = risk
        self._weights = Lineage()

    async def call(
        self, request: Load | Prepare | Update, reply: type, *, timeout: float
    ) -> object:
        await trio.lowlevel.checkpoint()
        self._risk()
        if isinstance(request, Load):
            if request.checkpoint:
                self._weights = read_weights(self._state, request.checkpoint) or Lineage()
            return []
        if isinstance(request, Prepare):
            return True
        with deadline(timeout, "an update"):
            return await self._update(request)

    async def _update(self, request: Update) -> Updated:
        state = self._state
        before = self._weights
        taken = state.audit.check_update(request.groups, before)
        if state.happens("learner_hangs"):
            await trio.sleep_forever()
        state.is_updating = True
        try:
            await state.spend(state.workload.update, "learner")
        finally:
            state.is_updating = False
        self._may_die()
        if state.happens("non_finite_gradient"):
            return Updated(None, {"skipped_steps": 1}, dict.fromkeys(taken, "non_finite"))
        digest = f"{state.chance.getrandbits(48):012x}"
        self._weights = Lineage(before.version + 1, before.consumed | taken)
        state.audit.lineages[digest] = self._weights
        _write(Path(request.checkpoint), digest)
        state.note(f"the learner wrote version {self._weights.version} from {len(taken)} episodes")
        state.updates.append((trio.current_time(), len(taken)))
        state.progressed.notify()
        self._may_die()
        return Updated(digest, {})

    def _may_die(self) -> None:
        self._risk()
        if self._state.happens("learner_dies"):
            raise ProcessExited("the learner process exited with code 1")


@asynccontextmanager
async def open_learner(state: SimulationState, risk: Callable[[], None]) -> AsyncIterator[_Learner]:
    """A new learner, which calls `risk` wherever dart's process might be stopped."""
    yield _Learner(state, risk)


def _write(folder: Path, digest: str) -> None:
    header = json.dumps({digest: {"data_offsets": [0, 0]}}).encode()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / _FILE).write_bytes(len(header).to_bytes(8, "little") + header)
