"""One `vllm serve` process on one set of GPUs."""

import json
import math
import re
import secrets
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio

from dart._support.http import open_client
from dart._support.images import PATCH
from dart.actors import Fault, Process, ProcessExited, describe, open_process
from dart.config import Config, ConfigError, install_command, needs_of
from dart.config._gpus import SHARE_IN_TURNS, gpus_in_turns
from dart.policy._server_client import ServerClient
from dart.sizing import size_of

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_ENCODER_CACHE = "--encoder-cache-size"
_MOST_CACHED_SCREENSHOTS = 100
"""They take their room from the KV cache: 1.8 GiB for Qwen2.5-VL-7B at 1080p."""
_USUAL_CACHE_TOKENS = 16_384
_ERROR_LINE = re.compile(r"\b(?:\w+\.)*\w*(?:Error|Exception): .+|\berror: .+")
_ONLY_AN_ECHO = re.compile(r"See (root cause|stack trace)|EngineDeadError|initialization failed")


def gpu_sets(config: Config) -> list[Sequence[int]]:
    """Split `policy.gpus` into the GPUs of each server."""
    gpus = config.policy.gpus
    size = config.policy.tensor_parallel
    return [gpus[start : start + size] for start in range(0, len(gpus), size)]


def set_name(gpus: Sequence[int]) -> str:
    """Name the server on these GPUs, for logs and reports."""
    return f"vllm-gpu{'-'.join(map(str, gpus))}"


def find_vllm(config: Config) -> str:
    """Find the vLLM program, on PATH or beside dart's own Python."""
    wanted = config.policy.vllm
    if found := shutil.which(wanted) or shutil.which(wanted, path=Path(sys.executable).parent):
        return found
    raise ConfigError(
        f"{config.origin.file}: policy.gpus needs the program {wanted}, which is not found. "
        f"Set policy.vllm to its path, or install it with:\n  {install_command('vllm')}"
    )


def lora_flags(rank: int) -> list[str]:
    """Return the flags with which vLLM serves adapters of this rank."""
    rank = next((allowed for allowed in _LORA_RANKS if allowed >= rank), rank)
    return ["--enable-lora", "--max-lora-rank", str(rank), "--max-loras", "2"]


def encoder_cache_flags(config: Config) -> list[str]:
    """Return the flag with which a server encodes each screenshot once, if it needs one.

    vLLM's own size holds about 12 screenshots, and every episode under way shows several.
    """
    screen = needs_of(config).screen_size
    if not (screen and config.uses_screenshots):
        return []
    size = size_of(config.model_to_load)
    side = size.token_side if size else PATCH
    tokens = math.ceil(min(screen[0] * screen[1], config.policy.max_pixels) / side**2)
    episodes = math.ceil(config.env.max_concurrent / max(len(gpu_sets(config)), 1))
    screenshots = min(episodes * (config.agent.max_images + 1), _MOST_CACHED_SCREENSHOTS)
    needed = tokens * screenshots
    return [_ENCODER_CACHE, str(needed)] if needed > _USUAL_CACHE_TOKENS else []


def serve_command(
    config: Config, port: int, gpus: Sequence[int] = (), newer_flags: Sequence[str] = ()
) -> list[str]:
    """Return the command line of one server. The user's flags come last, and so win."""
    policy = config.policy
    flags = {"--host": "127.0.0.1", "--port": str(port), "--generation-config": "vllm"}
    flags["--tensor-parallel-size"] = str(policy.tensor_parallel)
    if config.uses_screenshots:
        # Unless told that none will come, vLLM keeps memory free for the largest video.
        flags["--limit-mm-per-prompt"] = json.dumps({"image": config.agent.max_images, "video": 0})
    if config.image_settings:
        flags["--mm-processor-kwargs"] = json.dumps(config.image_settings)
    train = config.train
    lora = lora_flags(train.lora_rank) if train and train.weights == "lora" else []
    ours = [part for pair in flags.items() for part in pair]
    ours += newer_flags
    if gpus_in_turns(config).intersection(gpus):
        ours += ["--enable-sleep-mode", "--gpu-memory-utilization", str(SHARE_IN_TURNS)]
    if config.uses_gateway:
        ours += ["--enable-auto-tool-choice", "--tool-call-parser", policy.tool_parser]
    return [find_vllm(config), "serve", config.model_to_load, *ours, *lora, *policy.vllm_args]


@asynccontextmanager
async def open_vllm(config: Config, gpus: Sequence[int]) -> AsyncIterator[tuple[str, str]]:
    """Start a server, and give its address and key once it listens. If it dies, this raises."""
    async with AsyncExitStack() as running:
        try:
            server = await running.enter_async_context(
                _open(config, gpus, encoder_cache_flags(config))
            )
        except Exception as exception:
            if f"unrecognized arguments: {_ENCODER_CACHE}" not in describe(exception)["message"]:
                raise
            server = await running.enter_async_context(_open(config, gpus, []))  # an older vLLM
        yield server


@asynccontextmanager
async def _open(
    config: Config, gpus: Sequence[int], newer_flags: Sequence[str]
) -> AsyncIterator[tuple[str, str]]:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    key = secrets.token_urlsafe()
    name = set_name(gpus)
    env = {
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus)),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "VLLM_API_KEY": key,
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
        "PYTHONUNBUFFERED": "1",
    }
    if (config.train and config.train.weights == "full") or gpus_in_turns(config):
        env["VLLM_SERVER_DEV_MODE"] = "1"
    log = config.run.dir / "logs" / f"{name}.log"
    command = serve_command(config, port, gpus, newer_flags)
    async with (
        open_process(name, command, log=log, env=env, grace=15) as process,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(_report_death, process)
        await _wait_until_listening(ServerClient(url, key, 10), config.policy.start_timeout, log)
        yield url, key
        tasks.cancel_scope.cancel()


async def _wait_until_listening(server_client: ServerClient, seconds: float, log: Path) -> None:
    with anyio.move_on_after(seconds):
        async with open_client() as client:
            while True:
                with suppress(Fault):
                    await server_client.send(client, "/health", [])
                    return
                await anyio.sleep(0.5)
    raise Fault(
        f"vLLM was not ready in {seconds:g} s. See {log}, or raise policy.start_timeout.",
        boundary="policy",
    )


async def _report_death(process: Process) -> None:
    """The cause is usually far above the end of the log, which only echoes it."""
    fault = await process.exit_fault()
    lines = (line for line in process.recent_output() if "WARNING" not in line)
    errors = [found[0] for line in lines if (found := _ERROR_LINE.search(line))]
    causes = [error for error in errors if not _ONLY_AN_ECHO.search(error)]
    cause = f"vLLM's last error was {causes[-1][:600]}\n" if causes else ""
    raise ProcessExited(f"{cause}{fault}", boundary="policy")
