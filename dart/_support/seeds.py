"""Seeds that follow from names, so that a resume and a retry draw the same."""

import hashlib


def derive_seed(*parts: object) -> int:
    """48 bits, which JavaScript and every database hold exactly."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6])
