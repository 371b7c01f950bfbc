"""Finds the calls in a reply. It only scans text, and evaluates nothing."""

import re
from dataclasses import dataclass

MAX_REPLY = 20_000
"""Characters. A longer reply is unparsable."""
_MAX_CALLS = 64
_MARKER = "Action:"
_CALL = re.compile(r"^[ \t`]*(\w+)\(", re.MULTILINE)
_CLOSE = re.compile(r"\s*(?:,\s*)?\)")
_KEYWORD = re.compile(r"""\s*(?:,\s*)?(\w+)\s*=\s*('{3}|"{3}|['"])""")
_NEXT_KEYWORD = re.compile(r"""\s*,\s*\w+\s*=\s*['"]""")
_SIGNS = re.compile(r"""\\.|['"()]""", re.DOTALL)
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|r\\n|[nt\\'"])""")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, str]


def find_calls(reply: str) -> list[Call] | None:
    """The calls after the last `Action:` that is not inside a call. None if there is none such."""
    if len(reply) > MAX_REPLY or _MARKER not in reply:
        return None
    calls: list[Call] = []
    openings = 0
    while _MARKER in reply:
        reply, calls = reply.partition(_MARKER)[2], []
        position, marker = 0, reply.find(_MARKER)
        while (opening := _CALL.search(reply, position)) and not 0 <= marker < opening.start():
            if (openings := openings + 1) > _MAX_CALLS:
                return calls
            call, position = _read_call(reply, opening[1], opening.end())
            calls += [call] if call else []
            marker = reply.find(_MARKER, position)
        reply = reply[position:]
    return calls


def _read_call(text: str, name: str, position: int) -> tuple[Call | None, int]:
    """Also gives where to read on. What a cut-off string holds is text, and never a call."""
    arguments = {}
    while not (close := _CLOSE.match(text, position)):
        if not (keyword := _KEYWORD.match(text, position)):
            return None, position
        end = _closing_quote(text, keyword.end(), keyword[2], free_text=keyword[1] == "content")
        if end is None:
            return None, len(text)
        arguments[keyword[1]] = _unescape(text[keyword.end() : end])
        position = end + len(keyword[2])
    return Call(name, arguments), close.end()


def _closing_quote(text: str, start: int, quote: str, *, free_text: bool) -> int | None:
    """Models leave quotes unescaped in free text, so there a quote ends it only by what follows."""
    first, inner_quotes, depth = None, 0, 0
    for found in _SIGNS.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not text.startswith(quote, found.start()):
            continue
        after = found.start() + len(quote)
        if not free_text or (not inner_quotes and _NEXT_KEYWORD.match(text, after)):
            return found.start()
        if _CLOSE.match(text, after):
            # In print('hi'), the bracket that follows closes one of the text's own.
            if not inner_quotes or depth <= 0:
                return found.start()
            first = first or found.start()
        inner_quotes += 1
    return first


def _unescape(text: str) -> str:
    """Other backslashes stay, as in C:\\Users."""

    def decode(escape: re.Match[str]) -> str:
        code = escape[1]
        return (
            chr(int(code[1:], 16))
            if code[0] == "u"
            else {"n": "\n", "r\\n": "\n", "t": "\t"}.get(code, code)
        )

    # The round trip joins escaped surrogate pairs, and replaces lone halves.
    return _ESCAPE.sub(decode, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
