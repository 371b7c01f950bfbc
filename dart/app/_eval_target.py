"""From what the user calls a model or a checkpoint, to the weights and the config to evaluate."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import anyio
from msgspec.structs import replace

from dart._support.files import weights_digest
from dart.config import Config, ConfigError, read_text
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


async def find_eval_target(config: Config, wanted: str | None, run: Summary | None) -> EvalTarget:
    """Find what to evaluate: by default the run's newest checkpoint, or else the base model."""
    default = "latest" if run and run.policy_version else "base"
    folder = _locate(config, wanted or default, run)
    version = _own_version(config, folder) if folder else 0
    policy = config.policy
    weights = None
    digest = ""
    if folder:
        digest = await anyio.to_thread.run_sync(weights_digest, folder)
        name = f"dart-eval-{digest}"
        if (folder / "adapter_config.json").is_file():
            weights = Weights(version, name, adapter=folder)
            policy = replace(policy, vllm_args=(*lora_flags(_rank(folder)), *policy.vllm_args))
        elif policy.urls:
            weights = Weights(version, name, checkpoint=folder)
        else:
            policy = replace(policy, model=str(folder))

    base = await anyio.to_thread.run_sync(_times_written, policy.model)
    identity = [digest, policy.model, base, config.run.seed, config.env.kind, config.agent.kind]
    suffix = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    unnumbered = "checkpoint" if folder else "base"
    stem = f"v{version}" if version else unnumbered
    home = config.run.dir / "evaluations" / f"{stem}-{suffix}"
    trains_full = config.train is not None and config.train.weights == "full"
    return EvalTarget(
        label=f"version {version}" if version else str(folder or config.policy.model),
        config=replace(
            config,
            warmup=None,
            teacher=None,
            train=None,
            policy=policy,
            run=replace(config.run, dir=home),
        ),
        weights=weights,
        may_reload=trains_full or bool(weights and weights.checkpoint),
    )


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
    if not (any(folder.glob("*.safetensors")) and any(folder.glob("*config.json"))):
        kept = ", ".join(sorted(one.name for one in config.run.dir.glob("checkpoints/v*")))
        raise ConfigError(
            f"{folder}: holds no adapter or model as safetensors. {_CHOICES}"
            + (f" The run has {kept}." if kept else "")
        )
    return folder


def _rank(adapter: Path) -> int:
    path = adapter / "adapter_config.json"
    try:
        return int(json.loads(read_text(path, max_mib=1))["r"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise ConfigError(f"{path}: is not a LoRA adapter's config. Restore it.") from None


def _times_written(model: str) -> list[float]:
    """Tells new weights in the same folder, without reading them."""
    files = Path(model).glob("*.safetensors") if model.startswith("/") else ()
    return sorted(file.stat().st_mtime for file in files)
