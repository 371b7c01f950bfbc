"""vLLM reloads a checkpoint that lacks tensors, and answers 200. This finds such a one first."""

import json
from pathlib import Path

from dart.config._models import local_copy
from dart.policy._server_client import unfit

_MAX_HEADER = 100 * 2**20


def require_whole(checkpoint: Path, base_model: str) -> None:
    try:
        present = _tensor_names(checkpoint)
        expected = _tensor_names(base) if (base := local_copy(base_model)) else set()
        if (index := checkpoint / "model.safetensors.index.json").exists():
            expected |= set(json.loads(index.read_bytes())["weight_map"])
    except (OSError, ValueError, KeyError) as error:
        raise unfit(f"{checkpoint} is not a whole checkpoint: {error}") from None
    # An output layer that is tied to the embeddings may be saved or not.
    # transformers drops the layers for multi-token prediction, which sampling does not use.
    needed = {name for name in expected if "lm_head" not in name and not name.startswith("mtp.")}
    if missing := sorted(needed - present):
        raise unfit(f"{checkpoint} lacks {len(missing)} tensors, such as {missing[0]}")
    if not present:
        raise unfit(f"{checkpoint} holds no safetensors file")


def _tensor_names(folder: Path) -> set[str]:
    names = set()
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(size, _MAX_HEADER)))
        header.pop("__metadata__", None)
        end = max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
        if path.stat().st_size < 8 + size + end:
            raise ValueError(f"{path.name} is cut off")
        names |= set(header)
    return names
