"""dart's own vision families, by the `model_type` in a model's config.json.

To add one, write a file here and a row in the table. A model that is not in the table is taken
for a text model, which `ModelFamily` itself serves.
"""

from dart.models._family import ModelFamily
from dart.models.families._qwen2_5_vl import Qwen25Vl
from dart.models.families._smolvlm import SmolVlm

_BY_MODEL_TYPE: dict[str, type[ModelFamily]] = {
    "idefics3": SmolVlm,
    "qwen2_5_vl": Qwen25Vl,
}


def family_of(model_type: str) -> type[ModelFamily]:
    """The family that serves this `model_type`."""
    return _BY_MODEL_TYPE.get(model_type, ModelFamily)
