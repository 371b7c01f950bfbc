"""The names of keys, as models spell them."""

import re

_WAYS = "left|right|up|down"
_TWO_WORDS = re.compile(
    r"\b(page[ _-](up|down)|(caps|num|scroll)[ _-]lock|print[ _-]screen|back[ _-]space"
    r"|space[ _-]bar)\b"
)
"""The names of single keys that models write as two words."""
_ARROW = re.compile(rf"\barrow[ _-]?({_WAYS})\b|\b({_WAYS})[ _-]?arrow\b")
_PLUS = re.compile(r"(?<=\w) ?\+ ?(?=\S)")
_AFTER_MODIFIER = re.compile(r"\b(ctrl|control|alt|shift|cmd|win|meta|super)(?:-|, ?)(?=[^\s,-])")
"""A hyphen or a comma joins keys only here. Elsewhere it is a key itself."""
_SYNONYMS = {
    "control": "ctrl",
    "command": "cmd",
    "option": "alt",
    "windows": "win",
    "pgup": "pageup",
    "pgdn": "pagedown",
    "spacebar": "space",
    "plus": "+",
    "minus": "-",
}


def parse_keys(text: str) -> tuple[str, ...]:
    """Read keys that are joined by spaces or plus signs, as lower-case names of one word each."""
    names = _PLUS.sub(" ", text).lower()
    names = _AFTER_MODIFIER.sub(r"\1 ", names)
    names = _TWO_WORDS.sub(lambda key: re.sub("[ _-]", "", key[0]), names)
    names = _ARROW.sub(lambda key: key[1] or key[2], names)
    return tuple(_SYNONYMS.get(name, name) for name in names.split())
