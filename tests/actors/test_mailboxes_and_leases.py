import asyncio
import cProfile
from functools import partial

import anyio
import pytest
from support.waiting import until

from dart.actors import Fault, LeasePool, Mailbox, MailboxClosed, RemoteError, open_asyncio_bridge

pytestmark = pytest.mark.anyio


async def test_a_call_gets_the_answer_or_the_error():
    mailbox = Mailbox[int, int]("doubler", 1)

    async def serve():
        (first := await mailbox.receive()).reply(first.message * 2)
        (await mailbox.receive()).fail(KeyError("no"))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve)
        assert await mailbox.call(21, timeout=30) == 42
        with pytest.raises(RemoteError, match="KeyError"):
            await mailbox.call(0, timeout=30)


async def test_a_full_mailbox_holds_senders_until_their_deadline():
    mailbox = Mailbox("box", 1)
    await mailbox.cast("first", timeout=30)
    with pytest.raises(Fault, match="room in box"):
        await mailbox.cast("second", timeout=0.01)
    assert len(mailbox) == 1


async def test_an_abandoned_call_is_not_delivered():
    mailbox = Mailbox("box", 2)
    with pytest.raises(Fault):
        await mailbox.call("late", timeout=0.05)
    await mailbox.cast("wanted", timeout=30)
    assert (await mailbox.receive()).message == "wanted"


async def test_closing_fails_queued_calls_and_later_ones():
    mailbox = Mailbox("box", 1)

    async def close():
        await until(lambda: len(mailbox))
        mailbox.close()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(close)
        with pytest.raises(RemoteError, match="closed"):
            await mailbox.call(1, timeout=30)
    with pytest.raises(MailboxClosed):
        await mailbox.cast(1, timeout=30)


async def test_leases_are_bounded_resizable_and_freed_by_cancellation():
    pool = LeasePool(2)

    async def hold():
        async with pool.lease():
            await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(hold)
        await anyio.wait_all_tasks_blocked()
        assert (pool.statistics().in_use, pool.statistics().waiting) == (2, 3)
        pool.resize(4)
        await anyio.wait_all_tasks_blocked()
        assert (pool.statistics().in_use, pool.statistics().waiting) == (4, 1)
        tasks.cancel_scope.cancel()
    assert pool.statistics().in_use == 0


async def test_the_bridge_runs_asyncio_code_with_a_deadline():
    async with open_asyncio_bridge(2) as bridge:
        assert await bridge.run(lambda: asyncio.sleep(0, "done"), timeout=30) == "done"
        with pytest.raises(TimeoutError):
            await bridge.run(lambda: asyncio.sleep(60), timeout=0.01)


async def test_closing_refuses_every_sender_that_waits_for_room():
    mailbox = Mailbox("the actor", 1)
    await mailbox.cast("first", timeout=1)
    refused = []

    async def send(number):
        with pytest.raises(MailboxClosed):
            await mailbox.cast(number, timeout=10)
        refused.append(number)

    async with anyio.create_task_group() as senders:
        for number in range(5):
            senders.start_soon(send, number)
        await anyio.wait_all_tasks_blocked()
        mailbox.close()
    assert sorted(refused) == [0, 1, 2, 3, 4]


async def function_calls_per_message(callers):
    mailbox = Mailbox("echo", 8)
    profile = cProfile.Profile()
    async with anyio.create_task_group() as tasks:
        with profile:
            for number in range(callers):
                tasks.start_soon(partial(mailbox.call, number, timeout=600))
            for _ in range(callers):
                envelope = await mailbox.receive()
                envelope.reply(envelope.message)
    return sum(entry.callcount for entry in profile.getstats()) / callers


async def test_a_call_takes_no_more_work_with_800_callers_than_with_100():
    few = await function_calls_per_message(100)
    many = await function_calls_per_message(800)
    assert many < 1.2 * few
