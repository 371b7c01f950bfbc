"""Starting the learner's processes, alone or under torchrun."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import msgspec
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart.actors import ErrorDict, RemoteError, Worker, open_worker
from dart.config import Config, TrainConfig
from dart.config._learning_checks import caps_samples
from dart.learn._options import learner_must_take_options
from dart.learn._requests import FAILURE_FILE, Load, ModelRequest, Request
from dart.policy import SharedGpus
from dart.store import RunFolder

_LOAD_TIMEOUT = 3600
_Reply = TypeVar("_Reply")


def tell_once(log: FilteringBoundLogger) -> Callable[[str], object]:
    """Give a function that shows the user each of a learner's lines the first time it comes."""
    return cache(lambda line: log.info("model", message=line))


@asynccontextmanager
async def open_learner(
    config: Config,
    settings: TrainConfig,
    folder: RunFolder,
    checkpoint: Path | None,
    tell: Callable[[str], object] = lambda line: None,
    warmup_version: int = 0,
    *,
    fitting_length: int | None = None,
    shared_gpus: SharedGpus | None = None,
) -> AsyncIterator[Worker[Request]]:
    """A learner that has loaded the model, and `checkpoint` if there is one.

    `tell` gets its lines about what it trains and what it has switched off.
    """
    load = load_request(config, settings, folder.path, checkpoint)
    load.fitting_length = fitting_length
    load.takes_turns = shared_gpus is not None
    if warmup_version:
        load.warmup_version = warmup_version
        load.reference = str(folder.checkpoint(warmup_version))
    failure = folder.logs / FAILURE_FILE
    failure.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="dart-") as meeting_place:
        launcher, env = _launch(settings, meeting_place)
        try:
            async with runtime().learner() or open_worker(
                "learner",
                "dart.learn",
                log=RunFolder(config.run.dir).logs / "learner.log",
                env=env | allocator_variables(),
                launcher=launcher,
                launch_timeout=_LOAD_TIMEOUT,
                scratch=meeting_place,
            ) as worker:
                if shared_gpus:
                    worker = cast(Worker[Request], _InTurns(worker, shared_gpus))
                for line in await worker.call(load, list[str], timeout=_LOAD_TIMEOUT):
                    tell(line)
                yield worker
        except Exception:
            if failure.exists():
                first = msgspec.json.decode(failure.read_bytes(), type=ErrorDict)
                raise RemoteError(first) from None
            raise
        finally:
            if shared_gpus:
                shared_gpus.give_back()


class _InTurns:
    """A learner that has its GPUs only during a request.

    After a failed request its memory may be full, so the turn then ends only with its process.
    """

    def __init__(self, worker: Worker[Request], gpus: SharedGpus) -> None:
        self._worker = worker
        self._gpus = gpus

    async def call(self, request: Request, reply: type[_Reply], *, timeout: float) -> _Reply:
        if not isinstance(request, Load | ModelRequest):
            return await self._worker.call(request, reply, timeout=timeout)
        await self._gpus.take()
        answer = await self._worker.call(request, reply, timeout=timeout)
        self._gpus.give_back()
        return answer


def ran_out_of_memory(error: ErrorDict) -> bool:
    """Whether the learner's error says so. A dead process's last words do not count."""
    if error["type"] in ("OutOfMemoryError", "MemoryError"):
        return True
    if any(map(ran_out_of_memory, error["children"])):
        return True
    says_so = any(words in error["message"] for words in ("out of memory", "can't allocate memory"))
    return says_so and error["type"] != "ProcessExited"


def allocator_variables() -> dict[str, str]:
    """Lengths change with each micro-batch, which would fragment fixed blocks of GPU memory."""
    if os.environ.keys() & {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}:
        return {}
    return {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def load_request(
    config: Config, settings: TrainConfig, folder: Path, checkpoint: Path | None = None
) -> Load:
    """The learner's first request, for a run in `folder`."""
    return Load(
        model=config.model_to_load,
        settings=settings,
        folder=str(folder),
        image_settings=config.image_settings,
        entropy_share=config.data.entropy_share,
        seed=config.run.seed,
        checkpoint=str(checkpoint) if checkpoint else None,
        family=config.policy.family,
        config_file=str(config.origin.file) if config.origin.file else None,
        must_take_options=learner_must_take_options(config),
        caps_samples=caps_samples(config),
    )


def _launch(settings: TrainConfig, meeting_place: str) -> tuple[list[str], dict[str, str]]:
    """The launcher's command, which is empty for one process, and its variables."""
    env = {}
    if settings.gpus:
        gpus = ",".join(map(str, settings.gpus))
        env = {"CUDA_VISIBLE_DEVICES": gpus, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if not settings.has_several_processes:
        return [], env
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    torchrun += [f"--nproc-per-node={len(settings.gpus)}", "--max-restarts=0"]
    env["PYTHONSAFEPATH"] = "1"
    if settings.torchrun_args:
        return [*torchrun, *settings.torchrun_args], env
    # torchrun's usual rendezvous would listen on every interface, so one machine meets in files.
    env |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    env |= {
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "DART_RENDEZVOUS": f"file://{meeting_place}/team",
    }
    files = [f"--rdzv-endpoint={meeting_place}/agent", "--rdzv-conf=store_type=file"]
    return [*torchrun, "--rdzv-backend=c10d", *files, "--local-addr=127.0.0.1"], env
