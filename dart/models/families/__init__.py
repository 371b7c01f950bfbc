"""dart's own families, by the `model_type` in a model's config.json.

To add one, write a file here and a row in the table. A model that is not in the table is served
by `AnyVision` if it takes images, and otherwise by `ModelFamily` itself.
"""

from typing import Any

import transformers

from dart.models._family import ModelFamily
from dart.models.families._any_vision import AnyVision
from dart.models.families._qwen2_5_vl import Qwen25Vl
from dart.models.families._qwen2_vl import Qwen2Vl
from dart.models.families._qwen3_5 import Qwen35, Qwen35Text
from dart.models.families._qwen3_vl import Qwen3Vl
from dart.models.families._smolvlm import SmolVlm

_BY_MODEL_TYPE: dict[str, type[ModelFamily]] = {
    "glm4v": Qwen2Vl,
    "idefics3": SmolVlm,
    "qwen2_5_vl": Qwen25Vl,
    "qwen2_vl": Qwen2Vl,
    "qwen3_5": Qwen35,
    "qwen3_5_moe": Qwen35,
    "qwen3_5_moe_text": Qwen35Text,
    "qwen3_5_text": Qwen35Text,
    "qwen3_next": Qwen35Text,
    "qwen3_vl": Qwen3Vl,
    "qwen3_vl_moe": Qwen3Vl,
}


def family_of(config: Any) -> type[ModelFamily]:
    """The family that serves a model with this config of transformers."""
    if config.model_type in _BY_MODEL_TYPE:
        return _BY_MODEL_TYPE[config.model_type]
    sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return AnyVision if sees else ModelFamily
