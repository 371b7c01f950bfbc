"""Opens the teacher that the config names, and refuses one that does not fit the policy."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from structlog.typing import FilteringBoundLogger

from dart._support.images import shrunk_size
from dart._support.runtime import runtime
from dart.actors import Fault, RemoteError, Worker, open_worker
from dart.config import Config, needs_of, pixel_limit
from dart.learn._process import allocator_variables, load_request, ran_out_of_memory
from dart.learn._requests import (
    DescribePolicy,
    LoadTeacher,
    PolicyTokens,
    Teach,
    TeacherRequest,
    TeacherScore,
)
from dart.learn.teacher._servers import TeacherServers
from dart.records import Sample
from dart.store import RunFolder

_LOAD_TIMEOUT = 3600  # the model may have to be downloaded
_ANY_SCREEN = (320, 240)


@dataclass(frozen=True)
class Scorer:
    """A teacher that is ready, wherever it runs."""

    ask: Callable[[list[Sample]], Awaitable[list[TeacherScore]]]
    policy: PolicyTokens
    max_length: int
    place: str
    """Where it runs, for `dart doctor`."""

    async def score(self, samples: Sequence[Sample]) -> list[TeacherScore]:
        """The logprobs of each sample's reply, or why it is set aside."""
        flaws = [self._flaw(sample) for sample in samples]
        sound = [sample for sample, flaw in zip(samples, flaws, strict=True) if not flaw]
        scores = iter(await self.ask(sound) if sound else [])
        return [flaw or next(scores) for flaw in flaws]

    def _flaw(self, sample: Sample) -> str:
        """Why no teacher is asked about it. Empty if one is."""
        if len(sample.prompt) + len(sample.reply) > self.max_length:
            return "too_long"
        if self.policy.image_token in sample.reply:
            return "image_token"
        # A model may have more outputs than its tokenizer has tokens, and the teacher fewer.
        if max(sample.reply) >= self.policy.count:
            return "unknown_token"
        return ""


async def check_teacher(config: Config, log: FilteringBoundLogger) -> str:
    """Open the teacher as a run would, and say what was found."""
    assert config.teacher is not None
    async with open_scorer(config, log) as scorer:
        reads = "tokens and screenshots" if scorer.policy.screenshot else "tokens"
        return f"{config.teacher.model}, {scorer.place}, reads {reads} as the policy does"


@asynccontextmanager
async def open_scorer(config: Config, log: FilteringBoundLogger) -> AsyncIterator[Scorer]:
    """A teacher behind servers needs the process only at first, to read the policy's tokenizer."""
    teacher = config.teacher
    train = config.train
    assert teacher is not None
    assert train is not None
    describe = DescribePolicy(load_request(config, train, config.run.dir), _screen_size(config))
    async with _open_process(config) as worker:
        policy = await worker.call(describe, PolicyTokens, timeout=_LOAD_TIMEOUT)
        if not teacher.urls:
            load = LoadTeacher(teacher.model, _device(config))
            for line in await worker.call(load, list[str], timeout=_LOAD_TIMEOUT):
                log.info("model", message=line)
            ask = partial(_ask_process, worker, teacher.timeout)
            yield Scorer(ask, policy, train.max_length, "loaded by dart")
            return
    servers = TeacherServers(config, policy, describe.screen_size, log)
    working = await servers.examine()
    yield Scorer(servers.score, policy, train.max_length, f"at {', '.join(working)}")


def _open_process(config: Config) -> AbstractAsyncContextManager[Worker[TeacherRequest]]:
    return runtime().learner() or open_worker(
        "teacher",
        "dart.learn",
        log=RunFolder(config.run.dir).logs / "teacher.log",
        env=allocator_variables() | _gpu_variables(config),
    )


def _gpu_variables(config: Config) -> dict[str, str]:
    """By default the teacher joins the learner, since vLLM leaves no room on its own GPUs."""
    assert config.teacher is not None
    assert config.train is not None
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as nvidia-smi and train.gpus count them
    if config.teacher.device != "auto":
        return order
    gpus = ",".join(map(str, config.train.gpus))
    return order | {"CUDA_VISIBLE_DEVICES": gpus} if gpus else {}


def _device(config: Config) -> str:
    assert config.teacher is not None
    assert config.train is not None
    return config.train.device if config.teacher.device == "auto" else config.teacher.device


def _screen_size(config: Config) -> tuple[int, int] | None:
    """The size at which the model is sent screenshots, or any size if that is not declared."""
    if not config.uses_screenshots:
        return None
    return shrunk_size(needs_of(config).screen_size or _ANY_SCREEN, pixel_limit(config))


async def _ask_process(
    worker: Worker[TeacherRequest], timeout: float, samples: list[Sample]
) -> list[TeacherScore]:
    try:
        return await worker.call(Teach(samples), list[TeacherScore], timeout=timeout * len(samples))
    except RemoteError as failure:
        if not ran_out_of_memory(failure.error):
            raise
        raise Fault(
            "the teacher ran out of memory. Give it a teacher.device of its own, lower "
            "train.micro_batch_tokens, or serve it with vLLM at teacher.urls.",
            boundary="teacher",
            retryable=False,
        ) from failure
