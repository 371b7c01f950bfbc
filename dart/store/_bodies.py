"""A step as it is stored: msgpack, deflated if it is long. A prompt's image tokens shrink a lot."""

import msgspec
from isal import isal_zlib as zlib

from dart._support.tokens import PackedIds
from dart.records import Step

_ENCODER = msgspec.msgpack.Encoder(enc_hook=PackedIds.__msgpack__)
_LONG = 4096
_DEFLATED = b"\x78"  # no msgpack map starts so


def to_body(step: Step) -> bytes:
    body = _ENCODER.encode(step)
    return zlib.compress(body, 1) if len(body) > _LONG else body


def to_msgpack(body: bytes) -> bytes:
    return zlib.decompress(body) if body.startswith(_DEFLATED) else body
