"""From what the user calls a model or a checkpoint, to the weights and the config to evaluate."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import anyio
from msgspec.structs import replace

from dart._support.files import weights_digest
from dart.app._model import prepare_model, without_training
from dart.app._progress import Observer
from dart.app._start import with_start
from dart.config import Config, ConfigError
from dart.config._models import (
    ADAPTER_CONFIG,
    Adapter,
    base_of,
    is_adapter,
    is_start,
    read_adapter,
    refuse_run_folder,
)
from dart.policy import Weights, lora_flags
from dart.records import Summary
from dart.store import RunFolder

_CHOICES = "Give base, latest, best, a version's number or a checkpoint's folder."


@dataclass(frozen=True)
class EvalTarget:
    """A model or checkpoint to evaluate, and the config that does so."""

    label: str
    config: Config
    """It does not train, and its folder is this target's own, so an evaluation resumes."""
    weights: Weights | None
    """None if the servers start with them."""
    may_reload: bool


async def find_eval_target(
    config: Config, wanted: str | None, run: Summary | None, observer: Observer | None = None
) -> EvalTarget:
    """Find what to evaluate: by default the run's newest checkpoint, or else the base model."""
    default = "latest" if run and run.policy_version else "base"
    folder = _locate(config, wanted or default, run)
    version = _own_version(config, folder) if folder else 0
    label = f"version {version}" if version else str(folder or config.policy.model)
    digest = await anyio.to_thread.run_sync(weights_digest, folder) if folder else ""
    weights = None
    if folder and (folder / ADAPTER_CONFIG).is_file():
        weights = Weights(version, f"dart-eval-{digest}", adapter=folder)
    elif folder and config.policy.urls:
        weights = Weights(version, f"dart-eval-{digest}", checkpoint=folder)
    config, weights = await _to_serve(config, folder, weights, observer or Observer())

    model = config.model_to_load
    base = await anyio.to_thread.run_sync(_times_written, model)
    identity = [digest, model, base, config.run.seed, config.env.kind, config.agent.kind]
    suffix = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    unnumbered = "checkpoint" if folder else "base"
    stem = f"v{version}" if version else unnumbered
    home = config.run.dir / "evaluations" / f"{stem}-{suffix}"
    trains_full = config.train is not None and config.train.weights == "full"
    return EvalTarget(
        label=label,
        config=without_training(config, home),
        weights=weights,
        may_reload=trains_full or bool(weights and weights.checkpoint),
    )


async def _to_serve(
    config: Config, folder: Path | None, weights: Weights | None, observer: Observer
) -> tuple[Config, Weights | None]:
    """The config with the model that the servers start with, and what they then load."""
    if folder and not weights:
        return _with_model(config, str(folder)), None
    if not (weights and weights.adapter):
        return await prepare_model(config, observer), weights
    folder = weights.adapter
    adapter = read_adapter(folder)
    if not adapter.is_plain_lora and not config.policy.urls:
        return await _with_merged(config, folder, observer), None
    config = await prepare_model(config, observer)
    if not weights.version and _lies_on_another_model(config, adapter):
        if config.policy.urls:
            raise ConfigError(
                f"{folder}: was trained on another model than the servers of policy.urls have. "
                f"Run `dart merge {folder} --out FOLDER`, and evaluate that."
            )
        base = base_of(folder)
        if is_adapter(Path(base)):
            return await _with_merged(config, folder, observer), None
        config = _with_model(config, base)
    if adapter.r < 1:
        raise ConfigError(f"{folder / ADAPTER_CONFIG}: is not a LoRA adapter's config. Restore it.")
    flags = (*lora_flags(adapter.largest_rank), *config.policy.vllm_args)
    return replace(config, policy=replace(config.policy, vllm_args=flags)), weights


def _lies_on_another_model(config: Config, adapter: Adapter) -> bool:
    """Other names may differ and mean one model, but a start is named by what it holds."""
    base = Path(adapter.base_model_name_or_path or "")
    if is_start(base):
        return base.name != Path(config.origin.start).name
    return bool(config.origin.start) and base != Path(config.policy.model)


async def _with_merged(config: Config, adapter: Path, observer: Observer) -> Config:
    """The merged weights are kept among the evaluations, where no run deletes them."""
    apart = replace(config.run, dir=config.run.dir / "evaluations")
    merged = await with_start(replace(_with_model(config, str(adapter)), run=apart), observer)
    return replace(merged, run=config.run)


def _with_model(config: Config, model: str) -> Config:
    policy = replace(config.policy, model=model)
    return replace(config, policy=policy, origin=replace(config.origin, start=""))


def _own_version(config: Config, folder: Path) -> int:
    """The version of one of this run's checkpoints, and 0 for any other folder."""
    is_own = folder.parent == RunFolder(config.run.dir).checkpoint(0).parent
    number = folder.name[1:]
    return int(number) if is_own and number.isdigit() else 0


def _locate(config: Config, wanted: str, run: Summary | None) -> Path | None:
    if wanted in ("base", "0"):
        return None
    if wanted in ("latest", "best"):
        found = run and (run.checkpoint if wanted == "latest" else run.best_checkpoint)
        if not found:
            raise ConfigError(f"{config.run.dir}: has no {wanted} checkpoint. {_CHOICES}")
        folder = Path(found)
    elif number := re.fullmatch(r"v?([0-9]{1,9})", wanted):
        folder = RunFolder(config.run.dir).checkpoint(int(number[1]))
    else:
        try:
            folder = Path(wanted).expanduser().resolve(strict=True)
        except (OSError, RuntimeError, ValueError):
            raise ConfigError(f"{wanted[:200]}: is not a folder. {_CHOICES}") from None
        refuse_run_folder(folder)
    if not (any(folder.glob("*.safetensors")) and any(folder.glob("*config.json"))):
        kept = ", ".join(sorted(one.name for one in config.run.dir.glob("checkpoints/v*")))
        raise ConfigError(
            f"{folder}: holds no adapter or model as safetensors. {_CHOICES}"
            + (f" The run has {kept}." if kept else "")
        )
    return folder


def _times_written(model: str) -> list[float]:
    """Tells new weights in the same folder, without reading them."""
    files = Path(model).glob("*.safetensors") if model.startswith("/") else ()
    return sorted(file.stat().st_mtime for file in files)
