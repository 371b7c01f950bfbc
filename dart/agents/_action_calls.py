"""Finds the calls after `Action:` in a reply. It only scans text, and evaluates nothing."""

import re

from dart._support.tool_calls import Call

MAX_REPLY = 20_000
"""Characters. A longer reply is unparsable."""
_MAX_CALLS = 64
_MARKER = re.compile(r"Action:\**|Action\*{0,2} ?[:\uff1a]\**(?=[\s`]*(python\s+)?\w+\()")
"""Other spellings, such as bold type or a full-width colon, count only just before a call."""
_CALL = re.compile(r"^[ \t`]*(\w+)\(", re.MULTILINE)
_CLOSE = re.compile(r"\s*(?:,\s*)?\)")
_KEYWORD = re.compile(r"""\s*(?:,\s*)?(\w+)\s*=\s*('{3}|"{3}|['"])""")
_NEXT_KEYWORD = re.compile(r"""\s*,\s*\w+\s*=\s*['"]""")
_SIGNS = re.compile(r"""\\.|['"()]""", re.DOTALL)
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|r\\n|[nt\\'"])""")
_ESCAPED = {"n": "\n", "r\\n": "\n", "t": "\t"}


def find_calls(reply: str) -> list[Call] | None:
    """Return the calls after the last `Action:` that is not inside a call, or None without one."""
    if len(reply) > MAX_REPLY or not _MARKER.search(reply):
        return None
    calls: list[Call] = []
    calls_tried = 0
    rest = reply
    while marker := _MARKER.search(rest):
        rest = rest[marker.end() :]
        calls = []
        position = 0
        while opening := _next_opening(rest, position):
            calls_tried += 1
            if calls_tried > _MAX_CALLS:
                return calls
            call, position = _read_call(rest, opening[1], opening.end())
            if call:
                calls.append(call)
        rest = rest[position:]
    return calls


def _next_opening(text: str, position: int) -> re.Match[str] | None:
    """The `name(` of the next call, unless another `Action:` comes before it."""
    next_marker = _MARKER.search(text, position)
    opening = _CALL.search(text, position)
    if opening and next_marker and next_marker.start() < opening.start():
        return None
    return opening


def _read_call(text: str, name: str, position: int) -> tuple[Call | None, int]:
    """The call and where to read on. What a cut-off string holds is text, and never a call."""
    arguments = {}
    while not (close := _CLOSE.match(text, position)):
        keyword = _KEYWORD.match(text, position)
        if keyword is None:
            return None, position
        argument, quote = keyword.groups()
        end = _closing_quote(text, keyword.end(), quote, free_text=argument == "content")
        if end is None:
            return None, len(text)
        arguments[argument] = _unescape(text[keyword.end() : end])
        position = end + len(quote)
    return Call(name, arguments), close.end()


def _closing_quote(text: str, start: int, quote: str, *, free_text: bool) -> int | None:
    """Models leave quotes unescaped in free text, so there a quote ends it only by what follows."""
    fallback = None
    inner_quotes = 0
    depth = 0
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
            fallback = fallback or found.start()
        inner_quotes += 1
    return fallback


def _unescape(text: str) -> str:
    """Other backslashes stay, as in C:\\Users."""

    def decode(escape: re.Match[str]) -> str:
        code = escape[1]
        if code.startswith("u"):
            return chr(int(code[1:], 16))
        return _ESCAPED.get(code, code)

    # The round trip joins escaped surrogate pairs, and replaces lone halves.
    return _ESCAPE.sub(decode, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
