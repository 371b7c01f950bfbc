"""The lengths at which a model starts to compute differently."""

from dataclasses import dataclass
from typing import Any

_DEFAULT_CONTEXT = 4096


@dataclass(frozen=True)
class Limits:
    """Numbers of tokens. A limit that the model does not have is its context."""

    context: int
    window: int
    """Past this, some layer no longer attends to every earlier token."""
    rope: int
    """In a longer sequence, every token is rotated differently, the first ones too."""

    @classmethod
    def of(cls, config: Any) -> "Limits":
        """Read them from a config of transformers."""
        text = config.get_text_config()
        context = getattr(text, "max_position_embeddings", None) or _DEFAULT_CONTEXT
        names = ("sliding_window", "attention_chunk_size", "attention_window_size", "window_size")
        windows = [getattr(text, name, None) for name in names]
        rope = getattr(text, "rope_parameters", None) or {}
        ropes = [rope, *(one for one in rope.values() if isinstance(one, dict))]  # by layer type
        switches = [
            one["original_max_position_embeddings"]
            for one in ropes
            if one.get("rope_type") == "longrope"
        ]
        return cls(context, min([context, *filter(None, windows)]), min([context, *switches]))
