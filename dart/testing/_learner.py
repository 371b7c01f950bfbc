"""A stand-in for the learner's process, which needs no torch and no model."""

import json
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import anyio

from dart._support.runtime import RUNTIME, Runtime, runtime
from dart.actors import Fault, Worker
from dart.config import TrainConfig
from dart.learn._requests import (
    DescribePolicy,
    Imitate,
    Load,
    PolicyTokens,
    Prepare,
    Request,
    Tokenize,
    Tokenized,
    Trajectory,
    Update,
    Updated,
)
from dart.records import Message, Sample


class FakeLearner:
    """Takes the learner's place in every run that starts inside its `with` block.

    That holds for `dart.run`, `dart.arun` and `dart.open_run`, but not for another process or for a
    thread that you start yourself. Batching, staleness, versions, publishing and resuming are real.

    It computes no advantage and no loss. It records what it is given, takes `update_seconds` for
    each update, and writes a checkpoint with no weights, which only `FakeVllm` accepts.
    """

    def __init__(self, *, update_seconds: float = 0) -> None:
        self.groups: list[list[Trajectory]] = []
        """The groups of every update so far. Each is a list of episodes, which have `id`, `reward`
        and `samples`."""
        self.batches: list[list[Sample]] = []
        """The samples of each update, one for each step."""
        self.demonstrations: list[list[Sample]] = []
        """The samples of each optimizer step of the warm-up."""
        self.script: list[Exception | Updated | None] = []
        """One entry for each of the next updates: an exception to raise, or None to go on."""

        # The rest serves dart's own tests, and may change. So does an `Updated` in the script.
        self.loaded: list[str | None] = []
        """The checkpoint of each start."""
        self.settings: list[TrainConfig] = []
        """The settings of each start."""
        self.tokenized: list[list[tuple[list[Message], str]]] = []
        """The prompts and replies of each episode of the pool, or batch of the warm-up."""
        self.unused: Callable[[Update], dict[str, str]] = lambda request: {}
        """Names the episodes that an update leaves out, each with the reason."""

        self._update_seconds = update_seconds
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.callback(RUNTIME.reset, RUNTIME.set(_RuntimeWith(self)))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def call(self, request: Request, reply: type, *, timeout: float) -> object:
        """Answer one of the run's requests, as the learner's process would."""
        match request:
            case Load():
                self.settings.append(request.settings)
                self.loaded.append(request.checkpoint)
                return []
            case Tokenize():
                self.tokenized.append(request.steps)
                return Tokenized([Sample([1], [99]) for _ in request.steps])
            case Prepare():
                return True
            case DescribePolicy():
                return PolicyTokens(count=100, text="")  # as `FakeVllm` decodes them
            case Imitate() | Update():
                return await self._update(request)
        raise Fault(
            f"FakeLearner has no model, so it cannot answer {type(request).__name__}. "
            "Use the real learner with a tiny model.",
            retryable=False,
        )

    async def _update(self, request: Imitate | Update) -> Updated:
        scripted = self.script.pop(0) if self.script else None
        if isinstance(scripted, Exception):
            raise scripted
        if scripted:
            return scripted
        await anyio.sleep(self._update_seconds)
        write = partial(_write_checkpoint, Path(request.checkpoint), self.settings[-1])
        if isinstance(request, Imitate):
            self.demonstrations += request.batches
            return Updated(await runtime().on_disk(write), {})
        self.groups += request.groups
        episodes = [episode for group in request.groups for episode in group]
        self.batches.append([sample for episode in episodes for sample in episode.samples])
        digest = await runtime().on_disk(write)
        return Updated(digest, {}, self.unused(request))


class _RuntimeWith(Runtime):
    """The real runtime, but for its learner."""

    def __init__(self, learner: FakeLearner) -> None:
        self._learner = learner

    def learner(self) -> AbstractAsyncContextManager[Worker[Any]]:
        return nullcontext(cast(Worker[Any], self._learner))


def _write_checkpoint(folder: Path, settings: TrainConfig) -> str:
    """Write one empty tensor with a new name, and give that name as the weights' digest."""
    digest = uuid.uuid4().hex[:8]
    header = json.dumps({digest: {"data_offsets": [0, 0]}}).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    config_name = "adapter_config.json" if settings.weights == "lora" else "config.json"
    (folder / config_name).write_text('{"r": 8}')
    return digest
