"""Finding episodes by text in their replies."""

import re
from collections import OrderedDict
from collections.abc import Sequence

import anyio
from msgspec import Struct

from dart.report.viewer._source import Source
from dart.store import Attempt, pages_of_episodes

_SECONDS = 0.2
"""How long one request reads. A search of a large run goes on with the page's next requests."""
_STEPS_AT_ONCE = 500
_SEARCHES_KEPT = 4
_CONTEXT = 50


class Match(Struct, gc=False):
    """The first place at which an episode has the text."""

    step: int
    """Counted from 1."""
    before: str
    text: str
    after: str


class ReplySearch:
    """Remembers which episodes the latest few searches have read, and what they found."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._searches = OrderedDict[str, dict[str, Match | None]]()

    async def find(self, text: str, attempts: Sequence[Attempt]) -> tuple[dict[str, Match], int]:
        """The matches so far by episode, and how many of `attempts` are still unread."""
        read = self._searches.pop(text, {})
        self._searches[text] = read
        if len(self._searches) > _SEARCHES_KEPT:
            self._searches.popitem(last=False)
        pattern = re.compile(re.escape(text), re.IGNORECASE)
        # An episode's steps are stored when it ends.
        unread = [(one.id, one.steps) for one in attempts if one.steps and one.id not in read]
        left = len(unread)
        deadline = anyio.current_time() + _SECONDS
        for ids in pages_of_episodes(unread, _STEPS_AT_ONCE):
            replies = await self._source.replies(ids)
            read |= {id: _first_match(pattern, replies.get(id, ())) for id in ids}
            left -= len(ids)
            if anyio.current_time() > deadline:
                break
        return {id: match for id, match in read.items() if match}, left


def _first_match(pattern: re.Pattern[str], replies: Sequence[str]) -> Match | None:
    for step, reply in enumerate(replies, 1):
        if found := pattern.search(reply):
            before = reply[max(found.start() - _CONTEXT, 0) : found.start()]
            after = reply[found.end() : found.end() + _CONTEXT]
            return Match(step, before.lstrip(), found[0], after.rstrip())
    return None
