"""Starting the learner's processes, alone or under torchrun."""

import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from dart._support.runtime import runtime
from dart.actors import ErrorDict, RemoteError, Worker, open_worker
from dart.config import Config, TrainConfig
from dart.learn._requests import FAILURE_FILE, Load, Request
from dart.store import RunFolder

_LOAD_TIMEOUT = 3600  # the model may have to be downloaded


@asynccontextmanager
async def open_learner(
    config: Config, settings: TrainConfig, folder: RunFolder, checkpoint: Path | None
) -> AsyncIterator[Worker[Request]]:
    load = Load(
        config.policy.model,
        settings,
        str(folder.path),
        config.image_settings,
        config.data.entropy_share,
        config.run.seed,
        str(checkpoint) if checkpoint else None,
    )
    failure, log = folder.logs / FAILURE_FILE, RunFolder(config.run.dir).logs / "learner.log"
    failure.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="dart-") as meeting_place:
        launcher, env = _launch(settings, meeting_place)
        try:
            async with runtime().learner() or open_worker(
                "learner",
                "dart.learn",
                log=log,
                env=env,
                launcher=launcher,
                launch_timeout=_LOAD_TIMEOUT,
                scratch=meeting_place,
            ) as worker:
                await worker.call(load, bool, timeout=_LOAD_TIMEOUT)
                yield worker
        except Exception:
            if failure.exists():
                first = msgspec.json.decode(failure.read_bytes(), type=ErrorDict)
                raise RemoteError(first) from None
            raise


def ran_out_of_memory(error: ErrorDict) -> bool:
    said = any(words in error["message"] for words in ("out of memory", "can't allocate memory"))
    return error["type"] in ("OutOfMemoryError", "MemoryError") or (
        said and error["type"] != "ProcessExited"
    )


def _launch(settings: TrainConfig, meeting_place: str) -> tuple[list[str], dict[str, str]]:
    env = {}
    if settings.gpus:
        gpus = ",".join(map(str, settings.gpus))
        env = {"CUDA_VISIBLE_DEVICES": gpus, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if len(settings.gpus) < 2 and not settings.torchrun_args:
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
