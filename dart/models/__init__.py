"""What the embedded server and the learner must do alike. Only their processes import this."""

from dart.models._chat import Chat, Turn
from dart.models._inputs import InputBuilder, ModelInputs, shared_length
from dart.models._load import load_model, pick_device
from dart.models._vision import ImageMismatch, Picture

__all__ = [
    "Chat",
    "ImageMismatch",
    "InputBuilder",
    "ModelInputs",
    "Picture",
    "Turn",
    "load_model",
    "pick_device",
    "shared_length",
]
