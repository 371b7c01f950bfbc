"""The formats in which an agent may call the model, one file each."""

from dart.gateway.dialects._chat import ChatCompletions
from dart.gateway.dialects._dialect import Ask, Dialect, Refusal, is_cut, stored_state
from dart.gateway.dialects._fields import decode_object
from dart.gateway.dialects._messages import Messages
from dart.gateway.dialects._responses import Responses

CHAT = ChatCompletions()
RESPONSES = Responses()
MESSAGES = Messages()

__all__ = [
    "CHAT",
    "MESSAGES",
    "RESPONSES",
    "Ask",
    "Dialect",
    "Refusal",
    "decode_object",
    "is_cut",
    "stored_state",
]
