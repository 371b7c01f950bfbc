"""Rows as Parquet, with one schema whatever a run holds, and few of them in memory at once."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet

from dart.report._chat import Chats

_GROUP_BYTES = 8 * 2**20
"""The size of a row group. Writing one takes several times as much memory."""
_TEXT = pa.string()
_WHOLE = pa.int64()
_REAL = pa.float64()


def _fields(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


def _records(fields: dict[str, Any]) -> Any:
    return pa.list_(pa.struct(fields.items()))


_ACTION = {
    **_fields(_TEXT, "kind text direction button"),
    **_fields(_REAL, "x y to_x to_y notches seconds"),
}
_STEP = {
    **_fields(_TEXT, "reply reasoning finish_reason server prompt sent_prompt tools"),
    "policy_version": _WHOLE,
    "clamped": pa.bool_(),
    **_fields(pa.list_(pa.int32()), "prompt_token_ids token_ids"),
    "token_texts": pa.list_(_TEXT),
    "logprobs": pa.list_(_REAL),
    **_fields(_REAL, "observed_at started_at ended_at"),
    "screenshot": pa.struct({"sha256": _TEXT, "width": _WHOLE, "height": _WHOLE}.items()),
    "actions": _records(_ACTION | {"keys": pa.list_(_TEXT)}),
    "tool_calls": _records(_fields(_TEXT, "id name arguments")),
}
_ATTEMPT = {
    **_fields(_TEXT, "id task_id split group_id instruction outcome ending fault"),
    **_fields(_WHOLE, "member seed"),
    **_fields(_REAL, "reward started_at ended_at"),
    "marks": pa.struct(_fields(_REAL, "booting booted opened scoring scored rewarded").items()),
    "pruned": pa.bool_(),
    "scores": _TEXT,
    "step_rewards": pa.list_(_REAL),
    "verdict": _TEXT,
    "steps": _records(_STEP),
}


@contextmanager
def open_parquet(file: BinaryIO, chats: Chats | None) -> Iterator[Callable[[Any], None]]:
    """Gives a function that takes an episode, or with `chats` one of its rows."""
    schema = _chat_schema(chats) if chats else pa.schema(_ATTEMPT.items())
    batches: list[Any] = []
    size = 0

    def flush() -> None:
        nonlocal size
        if batches:
            writer.write_table(pa.Table.from_batches(batches).combine_chunks())
        batches.clear()
        size = 0

    def write(row: Any) -> None:
        nonlocal size
        batches.append(pa.RecordBatch.from_pylist([_flat(row)], schema))
        if (size := size + batches[-1].nbytes + 2**14) > _GROUP_BYTES:  # a batch has an overhead
            flush()

    # With a large dictionary, a screenshot that five prompts show is stored once.
    options = {"compression": "zstd", "dictionary_pagesize_limit": _GROUP_BYTES}
    with pyarrow.parquet.ParquetWriter(file, schema, **options) as writer:
        yield write
        flush()


def _flat(record: Any) -> dict[str, Any]:
    """What has no fixed shape becomes JSON text."""
    row: dict[str, Any] = msgspec.to_builtins(record)
    for holder in (row, *row.get("steps", ())):
        for name in holder.keys() & {"fault", "prompt", "sent_prompt", "tools", "scores"}:
            if holder[name] is not None:
                holder[name] = msgspec.json.encode(holder[name]).decode()
    if "images" in row:
        row["images"] = [{"bytes": Path(path).read_bytes()} for path in row["images"]]
    return row


def _chat_schema(chats: Chats) -> Any:
    content = _records(_fields(_TEXT, "type text")) if chats.has_images else _TEXT
    message = {"role": _TEXT, "content": content}
    fields = _fields(_TEXT, "id task_id") | {"step": _WHOLE, "reward": _REAL}
    if chats.has_tools:
        function = pa.struct(_fields(_TEXT, "name arguments").items())
        calls = _records(_fields(_TEXT, "id type") | {"function": function})
        message |= {"tool_calls": calls, "tool_call_id": _TEXT}
        fields["tools"] = _TEXT
    fields["messages"] = _records(message)
    if not chats.has_images:
        return pa.schema(fields.items())
    fields["images"] = _records({"bytes": pa.binary(), "path": _TEXT})
    # This is how `datasets` knows to decode them.
    about = {"info": {"features": {"images": [{"_type": "Image"}]}}}
    return pa.schema(fields.items(), {"huggingface": json.dumps(about)})
