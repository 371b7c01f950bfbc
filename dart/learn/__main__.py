"""The learner process. Under torchrun, the one beside the coordinator relays to the others.

A teacher's process runs this module too, and gets only a teacher's requests.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec

from dart._support.imports import without_collections
from dart.actors import describe, serve_parent
from dart.learn._requests import (
    FAILURE_FILE,
    AwaitSave,
    CheckPlugins,
    DescribePolicy,
    Imitate,
    Load,
    LoadTeacher,
    ModelRequest,
    Prepare,
    Request,
    Teach,
    Update,
)
from dart.store import RunFolder

with without_collections():  # torch then loads a fifth faster
    from dart.learn.trainer._plugin_check import check_plugins
    from dart.learn.trainer._process_group import ProcessGroup
    from dart.learn.trainer._teacher_fit import PolicyReader
    from dart.learn.trainer._teacher_model import TeacherModel
    from dart.learn.trainer._trainer import Trainer


class _Learner:
    _trainer: Trainer
    _logs: Path
    _policy_reader: PolicyReader
    _teacher: TeacherModel

    def __init__(self) -> None:
        self._process_group = ProcessGroup(has_parent=len(sys.argv) > 1)

    def run(self) -> None:
        if self._process_group.leads:
            anyio.run(serve_parent, Request, self._relay)
            return
        while True:
            self._handle(
                msgspec.msgpack.decode(self._process_group.broadcast_from_leader(), type=Request)
            )

    async def _relay(self, request: Request) -> object:
        """The parent asks one thing at a time, except that it awaits a save during an update."""
        if isinstance(request, AwaitSave):
            return await anyio.to_thread.run_sync(self._trainer.saving[request.checkpoint].finish)
        if self._process_group.world_size > 1:
            self._process_group.broadcast_from_leader(msgspec.msgpack.encode(request))
        if isinstance(request, Update) and request.saves_later:
            return await anyio.to_thread.run_sync(self._handle, request)
        return self._handle(request)

    def _handle(self, request: Request) -> object:
        try:
            return self._answer(request)
        except Exception as error:
            if self._process_group.world_size > 1:
                self._record_failure(error)
            raise

    def _answer(self, request: Request) -> object:
        if isinstance(request, DescribePolicy | LoadTeacher | Teach):
            return self._answer_as_teacher(request)
        if isinstance(request, CheckPlugins):
            check_plugins(request)
            return True
        if isinstance(request, Load):
            self._logs = RunFolder(Path(request.folder)).logs
            self._trainer = Trainer(request, self._process_group)
            return self._trainer.notes
        if isinstance(request, ModelRequest):
            with self._trainer.on_device():
                return self._compute(request)
        if isinstance(request, AwaitSave) or not self._process_group.leads:
            return None
        return self._trainer.tokenize(
            request.steps, request.template, request.tools, request.tool_style
        )

    def _compute(self, request: ModelRequest) -> object:
        if isinstance(request, Update):
            return self._trainer.update(request)
        if isinstance(request, Imitate):
            return self._trainer.imitate(request)
        if isinstance(request, Prepare):
            self._trainer.prepare(request.episodes)
            return True
        return self._trainer.score(request.samples)

    def _answer_as_teacher(self, request: DescribePolicy | LoadTeacher | Teach) -> object:
        if isinstance(request, DescribePolicy):
            self._policy_reader = PolicyReader(request)
            return self._policy_reader.describe()
        if isinstance(request, LoadTeacher):
            self._teacher = TeacherModel(request, self._policy_reader, self._process_group)
            return self._teacher.notes
        return self._teacher.score(request.samples)

    def _record_failure(self, error: Exception) -> None:
        own = self._logs / f".{self._process_group.rank}-{FAILURE_FILE}"
        with suppress(OSError):
            own.write_bytes(msgspec.json.encode(describe(error)))
            try:
                os.link(own, self._logs / FAILURE_FILE)  # whole, and only if it is the first
            finally:
                own.unlink()


if __name__ == "__main__":
    _Learner().run()
