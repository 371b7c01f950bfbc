"""Downloads `policy.model` before anything starts, so that no start's deadline includes it."""

import json
from contextlib import suppress

import anyio

from dart.actors import Fault
from dart.app._progress import Observer
from dart.config import Config
from dart.config._models import is_hub_name, local_copy
from dart.policy.writer import open_download
from dart.store import RunFolder

_SECONDS_BETWEEN_LINES = 15
_STALL_SECONDS = 600
_OWN_SOURCE_FLAGS = ("--download-dir", "--revision", "--load-format")
"""With these, vLLM would not read what dart has downloaded."""


async def download_model(config: Config, observer: Observer) -> None:
    """Tell of the progress. If the Hub refuses at once, whatever loads the model says why."""
    model = config.model_to_load
    if not (_is_loaded_here(config) and is_hub_name(model)) or _is_cached(model):
        return
    async with open_download(model, RunFolder(config.run.dir).logs / "model.log") as progress:
        if progress is None:
            return
        done = 0
        moved_at = anyio.current_time()
        while not (state := await progress(_SECONDS_BETWEEN_LINES)).has_ended:
            if state.done > done:
                done = state.done
                moved_at = anyio.current_time()
            elif anyio.current_time() - moved_at > _STALL_SECONDS:
                raise _cut_off(model, f"nothing came for {_STALL_SECONDS} s")
            observer.tell(f"Downloading {model}: {done / 1e9:.1f} of {state.total / 1e9:.1f} GB.")
    if state.problem and state.done:
        raise _cut_off(model, state.problem)


def _cut_off(model: str, cause: str) -> Fault:
    advice = "Check the network and the disk. The same command keeps the files that are whole."
    return Fault(f"the download of {model} stopped ({cause}). {advice}", boundary="policy")


def _is_loaded_here(config: Config) -> bool:
    flags = {one.partition("=")[0].replace("_", "-") for one in config.policy.vllm_args}
    return config.loads_model or bool(config.policy.gpus and flags.isdisjoint(_OWN_SOURCE_FLAGS))


def _is_cached(model: str) -> bool:
    """Whether the cache has all the model's weights."""
    folder = local_copy(model)
    if folder is None:
        return False
    files = {"model.safetensors"}
    with suppress(OSError, ValueError, KeyError):
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        files = set(index["weight_map"].values())
    return all((folder / file).exists() for file in files)
