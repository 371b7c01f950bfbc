"""What the embedded server and the learner must do alike. Only their processes import this."""

from dart._model._chat import Chat, Turn
from dart._model._load import load_network, pick_device
from dart._model._reading import Reader, Reading, shared_length
from dart._model._vision import ImageMismatch, Picture

__all__ = [
    "Chat",
    "ImageMismatch",
    "Picture",
    "Reader",
    "Reading",
    "Turn",
    "load_network",
    "pick_device",
    "shared_length",
]
