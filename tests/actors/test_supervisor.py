import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest
from support.waiting import until

from dart.actors import Child, Escalation, RemoteError, RestartBudget, Supervisor

pytestmark = pytest.mark.anyio
QUICK = RestartBudget(restarts=2, first_delay=0.001)


def actor(name, log, *lives, **options):
    """Each life is an error to raise or None to return. After the last it stays up."""
    remaining = list(lives)

    async def run(*, task_status):
        await anyio.sleep(0.01 if name == "slow" else 0)
        log.append(f"+{name}")
        task_status.started()
        try:
            if not remaining:
                await anyio.sleep_forever()
            await anyio.sleep(0.05)
            if error := remaining.pop(0):
                raise error
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01 if name == "last" else 0)
            log.append(f"-{name}")

    return Child(name, run, **options)


@asynccontextmanager
async def running(supervisor):
    async with anyio.create_task_group() as tasks:
        await tasks.start(supervisor)
        yield
        tasks.cancel_scope.cancel()


async def test_children_start_in_order_and_stop_in_reverse():
    log = []
    inner = Supervisor([actor("slow", log), actor("b", log)])
    async with running(Supervisor([Child("inner", inner), actor("last", log)])):
        assert log == ["+slow", "+b", "+last"]
    assert log[3:] == ["-last", "-b", "-slow"]


@pytest.mark.parametrize(
    ("restart", "ending", "starts"),
    [
        ("permanent", None, 2),
        ("permanent", ValueError(), 2),
        ("transient", None, 1),
        ("transient", ValueError(), 2),
        ("temporary", ValueError(), 1),
    ],
)
async def test_restart_rules(restart, ending, starts):
    log = []
    tree = Supervisor([actor("a", log, ending, restart=restart), actor("b", log)], budget=QUICK)
    async with running(tree):
        await until(lambda: log.count("+a") == 2 or tree.snapshot()[0].state == "stopped")
        assert (log.count("+a"), log.count("+b")) == (starts, 1)


async def test_rest_for_one_restarts_later_children_in_order():
    log = []
    children = [actor("a", log), actor("slow", log, ValueError()), actor("c", log)]
    async with running(Supervisor(children, strategy="rest_for_one", budget=QUICK)):
        await until(lambda: log.count("+c") == 2)
        assert log[3:] == ["-slow", "-c", "+slow", "+c"]


async def test_a_spent_budget_escalates_with_the_cause():
    log, events = [], []
    inner = Supervisor([actor("a", log, *[KeyError("k")] * 3)], budget=QUICK)
    child = Child("inner", inner, restart="temporary", significant=True)
    with pytest.raises(RemoteError) as caught:
        await Supervisor([child], on_event=events.append)()
    assert caught.value.error["type"] == Escalation.__name__
    assert caught.value.error["cause"]["type"] == "KeyError"
    assert [e.path for e in events if e.kind == "restarting"] == ["inner/a", "inner/a"]


async def test_restarts_outside_the_window_are_forgiven():
    log = []
    budget = RestartBudget(restarts=1, window=0.02, first_delay=0)
    async with running(Supervisor([actor("a", log, None, None, None)], budget=budget)):
        await until(lambda: log.count("+a") == 4)


def test_the_wait_before_a_restart_doubles_up_to_its_cap():
    from trio.testing import MockClock

    starts = []

    async def crash(*, task_status):
        starts.append(anyio.current_time())
        task_status.started()
        raise ValueError

    tree = Supervisor([Child("a", crash)], budget=RestartBudget(4, first_delay=1, max_delay=5))
    with pytest.raises(Escalation):
        anyio.run(tree, backend="trio", backend_options={"clock": MockClock(autojump_threshold=0)})
    assert starts == [0, 1, 3, 7, 12]


async def test_a_child_that_is_never_ready_stops_the_earlier_ones():
    async def hang(*, task_status):
        await anyio.sleep_forever()

    log = []
    children = [actor("a", log), Child("b", hang, start_timeout=0.02), actor("c", log)]
    with pytest.raises(RemoteError, match="b was not ready"):
        await Supervisor(children)()
    assert log == ["+a", "-a"]


async def test_a_significant_child_ends_the_tree():
    log = []
    await Supervisor(
        [actor("a", log), actor("b", log, None, restart="transient", significant=True)]
    )()
    assert log == ["+a", "+b", "-b", "-a"]


async def test_the_snapshot_shows_nested_restarts():
    log = []
    tree = Supervisor([Child("in", Supervisor([actor("a", log, OSError("x"))], budget=QUICK))])
    async with running(tree):
        await until(lambda: log.count("+a") == 2)
        [leaf] = tree.snapshot()[0].children
        assert (leaf.state, leaf.restarts, leaf.last_error["message"]) == ("running", 1, "x")


async def test_only_a_fatal_error_is_not_restarted():
    log = []
    lives = [OSError("passing"), ValueError("lasting")]
    child = actor("a", log, *lives, is_fatal=lambda error: error["type"] == "ValueError")
    with pytest.raises(RemoteError, match="lasting"):
        await Supervisor([child], budget=QUICK)()
    assert log == ["+a", "-a", "+a", "-a"]


only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@only_asyncio
async def test_a_stray_cancellation_is_the_childs_failure():
    lives = []
    events = []

    async def careless(*, task_status):
        lives.append(1)
        task_status.started()
        if len(lives) == 1:
            helper = asyncio.create_task(anyio.sleep_forever())
            helper.cancel()
            await helper

    child = Child("careless", careless, restart="transient", significant=True)
    with anyio.fail_after(10):
        await Supervisor([child], budget=QUICK, on_event=events.append)()
    assert len(lives) == 2
    [error] = [event.error for event in events if event.error]
    assert error["message"] == "careless was cancelled, and not by its supervisor"


@only_asyncio
async def test_a_second_native_cancellation_still_stops_every_child():
    log = []
    stopping = anyio.Event()

    async def slow_to_stop(*, task_status):
        task_status.started()
        log.append("+slow")
        try:
            await anyio.sleep_forever()
        finally:
            stopping.set()
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.05)

    task = asyncio.create_task(Supervisor([actor("first", log), Child("slow", slow_to_stop)])())
    await until(lambda: "+slow" in log)
    task.cancel()
    await stopping.wait()
    task.cancel()
    await asyncio.wait([task], timeout=10)
    assert task.cancelled()
    assert "-first" in log
