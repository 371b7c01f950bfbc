"""What the name of a model stands for: whole weights, an adapter, a checkpoint or a run."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from dart.config._problems import ConfigError, read_text

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
STARTS = "start"
"""The folder in which a run keeps the whole weights that it started from."""


class Adapter(msgspec.Struct):
    """What dart reads of PEFT's config."""

    base_model_name_or_path: str | None = None
    revision: str | None = None
    peft_type: str = "LORA"
    r: int = 0
    rank_pattern: dict[str, int] | None = None
    use_dora: bool = False
    bias: str = "none"
    modules_to_save: Any = None
    trainable_token_indices: Any = None

    @property
    def largest_rank(self) -> int:
        """The rank that a server must allow."""
        return max([self.r, *(self.rank_pattern or {}).values()])

    @property
    def is_plain_lora(self) -> bool:
        """Whether it is of the kind that vLLM can put on a model without merging."""
        more = self.use_dora or self.modules_to_save or self.trainable_token_indices
        return self.peft_type == "LORA" and self.bias == "none" and not more


def is_adapter(folder: Path) -> bool:
    """Whether the folder holds an adapter, without the weights of its base."""
    return _is_file(folder / ADAPTER_CONFIG) and not any(folder.glob("model*.safetensors"))


def is_checkpoint(folder: Path) -> bool:
    """Whether a run of dart's wrote the folder, and so may delete it."""
    return _is_file(folder / "state" / ".metadata")


def is_start(folder: Path) -> bool:
    """Whether the folder is a run's own copy of the weights that it started from."""
    return folder.parent.name == STARTS and bool(re.fullmatch(r"[0-9a-f]{12}", folder.name))


def read_adapter(folder: Path) -> Adapter:
    """Read the config of the adapter in `folder`."""
    file = folder / ADAPTER_CONFIG
    try:
        return msgspec.json.decode(read_text(file, max_mib=1), type=Adapter)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: is not an adapter's config ({error}). Restore it.") from None


def base_of(folder: Path) -> str:
    """The folder or the Hugging Face name of the model that an adapter was trained on."""
    base = read_adapter(folder).base_model_name_or_path
    advice = "Set base_model_name_or_path there to the model that the adapter was trained on."
    if not base:
        raise ConfigError(f"{folder / ADAPTER_CONFIG}: names no base model. {advice}")
    path = Path(base)
    in_moved_run = folder.parent.parent / STARTS / path.name
    for candidate in [in_moved_run, path] if is_start(path) else [path]:
        if _is_file(candidate / "config.json") or is_adapter(candidate):
            return str(candidate.resolve())
    if base.startswith(("/", ".")):
        raise ConfigError(f"{folder / ADAPTER_CONFIG}: its base {base} holds no model. {advice}")
    return base


def refuse_run_folder(folder: Path) -> None:
    """A run's folder could mean its latest or its best version, and both change as it goes on."""
    run = folder.parent if folder.name == "checkpoints" else folder
    if not _is_file(run / "run.json") or (folder / "config.json").exists():
        return
    kept = sorted(run.glob("checkpoints/v*"))
    if not kept:
        raise ConfigError(f"{folder}: is a run that has no checkpoint yet. Name a model.")
    raise ConfigError(
        f"{folder}: is a run, not a model. Name one of its checkpoints, such as the latest, "
        f"{kept[-1]}. `dart status {run}` names the best."
    )


def local_copy(model: str) -> Path | None:
    """The model's folder, or where Hugging Face's cache has it."""
    if model.startswith("/"):
        return Path(model)
    home = Path(os.environ.get("HF_HOME", "~/.cache/huggingface"))
    hub = Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser()
    repository = hub / f"models--{model.replace('/', '--')}"
    main = repository / "refs" / "main"
    return repository / "snapshots" / main.read_text().strip() if _is_file(main) else None


def is_hub_name(model: str) -> bool:
    """Whether it has the form `owner/name`, and is no folder."""
    return bool(re.fullmatch(r"\w[\w.-]{0,95}/[\w.-]{1,96}", model)) and not Path(model).is_dir()


def may_be_hub_adapter(model: str) -> bool:
    """Whether only the Hub can tell: it is a name of that form, and not cached as a model."""
    if not is_hub_name(model):
        return False
    cached = local_copy(model)
    return not (cached and _is_file(cached / "config.json"))


def fetch_adapter(model: str) -> Path | None:
    """Download `model` if it is an adapter on the Hub. Only child processes call this."""
    if not may_be_hub_adapter(model):
        return None
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(model, ADAPTER_CONFIG)
    except (OSError, huggingface_hub.errors.EntryNotFoundError):
        return None  # if the name is wrong or the Hub is away, loading the model says so
    files = ["*.json", "*.jinja", "*.txt", "*.model", ADAPTER_WEIGHTS]
    folder = Path(
        huggingface_hub.snapshot_download(model, allow_patterns=files, ignore_patterns="*/*")
    )
    return None if _is_file(folder / "config.json") else folder


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - pathlib raises for a name that is too long
