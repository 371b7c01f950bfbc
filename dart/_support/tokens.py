"""Long lists of token ids, in an eighth of a list's memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec


class PackedIds(Sequence[int]):
    """It holds the list as msgpack, so storing or sending it costs only a copy."""

    __slots__ = ("_length", "packed")

    def __init__(self, ids: Sequence[int]) -> None:
        self.packed, self._length = msgspec.msgpack.encode(ids), len(ids)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return iter(self._unpack())

    def __getitem__(self, index: Any) -> Any:
        return self._unpack()[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._unpack() == list(other)

    def __repr__(self) -> str:
        return repr(self._unpack())

    def __msgpack__(self) -> msgspec.Raw:
        return msgspec.Raw(self.packed)

    def _unpack(self) -> list[int]:
        ids: list[int] = msgspec.msgpack.decode(self.packed)
        return ids
