"""An export's memory does not grow with the run. bench/export_memory.py measures its size."""

import tracemalloc

import pyarrow
import pytest
from support.runs import game_config

from dart.records import Episode, Group, Message, Step, Task
from dart.report import export_dart_gui, export_rows
from dart.store import open_for_run

pytestmark = pytest.mark.anyio
STEP = Step(
    reply="type a",
    policy_version=0,
    token_ids=[1],
    logprobs=[-1.0],
    prompt_token_ids=[7] * 1000,
    finish_reason="stop",
    started_at=0,
    ended_at=0,
    prompt=[Message("user", ("word " * 4000,))],
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def episode(member):
    facts = {"task_id": "one", "split": "train", "group_id": "g", "seed": 0, "started_at": member}
    return Episode(
        id=str(member), member=member, outcome="scored", reward=1, steps=[STEP] * 26, **facts
    )


async def peak_bytes(reader, out, format, successes):
    """Python's own at their peak, and Arrow's at the most that an episode left behind."""
    each_episode = type(reader).each_episode
    arrow = [pyarrow.total_allocated_bytes()]

    async def watched(visit):
        def visit_and_look(episode):
            visit(episode)
            arrow.append(pyarrow.total_allocated_bytes())

        await each_episode(reader, visit_and_look)

    reader.each_episode = watched
    tracemalloc.start()
    try:
        if format == "dart-gui":
            await export_dart_gui(reader, out)
        else:
            await export_rows(reader, out, format, successes=successes)
        return tracemalloc.get_traced_memory()[1] + max(arrow) - arrow[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("format", "successes"),
    [("jsonl", False), ("jsonl", True), ("parquet", False), ("parquet", True), ("dart-gui", False)],
)
async def test_four_times_the_episodes_take_no_more_memory(
    tmp_path, monkeypatch, format, successes
):
    monkeypatch.setattr("dart.report._parquet._GROUP_BYTES", 2**19)
    async with open_for_run(game_config(tmp_path, None)) as (store, reader):
        await store.set_tasks([Task("one")])
        await store.add_groups([Group(id="g", split="train", task_id="one", seed=0, size=12)])
        await store.save_episode(episode(0))
        await export_rows(reader, tmp_path / "first", "parquet")  # its imports are not counted
        peaks = []
        for count in (3, 12):
            for member in range(count):
                await store.save_episode(episode(member))
            peaks.append(await peak_bytes(reader, tmp_path / str(count), format, successes))
    assert peaks[1] < 1.5 * peaks[0]
