"""Starts children in order, restarts them within a budget, and stops them in reverse."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import anyio
from anyio.abc import TaskGroup, TaskStatus

from dart.actors._errors import ErrorDict, Fault, RemoteError, describe
from dart.actors._signal import Signal
from dart.actors._specs import Child, ChildEvent, ChildSnapshot, RestartBudget, State


class Escalation(Fault):
    """The error of a supervisor that used up its restart budget.

    Its cause is the child's last error.
    """


class _Node(TaskStatus[None]):
    """One child's current life."""

    def __init__(self, child: Child, changed: Signal, on_ready: Callable[[Child], None]) -> None:
        self.child = child
        self.state: State = "waiting"
        self.delay = 0.0
        self.restarts = 0
        self.error: ErrorDict | None = None
        self.last_error: ErrorDict | None = None
        self.was_ready = False
        self._changed = changed
        self._on_ready = on_ready
        self._ended: anyio.Event | None = None

    def launch(self, group: TaskGroup) -> None:
        self.state, self.error = "starting", None
        # The shield lets the supervisor, not an outer cancellation, choose the order of stopping.
        self._life = anyio.CancelScope(shield=True)
        self._ended = anyio.Event()
        group.start_soon(self._live, self._ended, name=self.child.name)

    def started(self, value: None = None) -> None:
        if self.state == "starting" and not self._startup.cancel_called:
            self._startup.deadline = math.inf
            self.state, self.was_ready = "running", True
            self._on_ready(self.child)
            self._changed.notify()

    def cancel(self) -> None:
        """Cancel the child if it is alive, without waiting for it."""
        if self._ended is not None and not self._ended.is_set():
            self.state = "stopping"
            self._life.cancel()

    async def stop(self, *, timeout: float) -> bool:
        """Cancel the child, and tell whether it ended in time."""
        self.cancel()
        if self._ended is not None and not self._ended.is_set():
            with anyio.move_on_after(timeout):
                await self._ended.wait()
            return self._ended.is_set()
        return True

    async def _live(self, ended: anyio.Event) -> None:
        try:
            with self._life:
                await anyio.sleep(self.delay)
                with anyio.move_on_after(self.child.start_timeout) as self._startup:
                    await self.child.run(task_status=self)
                if self._startup.cancelled_caught:
                    raise Fault(
                        f"{self.child.name} was not ready in {self.child.start_timeout:g} s"
                    )
        except (Exception, SystemExit) as exception:  # noqa: BLE001 - kept as data
            self.error = self.last_error = describe(exception, self.child.name)
        except anyio.get_cancelled_exc_class() as cancellation:
            # The shielded scope keeps out and absorbs real cancellations, so this is asyncio code's
            # own. Passed on, it would end the supervisor as if all its work were done.
            if self.state != "stopping":
                stray = Fault(f"{self.child.name} was cancelled, and not by its supervisor")
                stray.__cause__ = cancellation
                self.error = self.last_error = describe(stray, self.child.name)
        finally:
            self.state = "stopped" if self.state == "stopping" else "exited"
            ended.set()
            self._changed.notify()


class Supervisor:
    """Runs children and restarts them. It is an actor itself, so supervisors can be nested.

    It starts the children in order, each once the one before is ready, and stops them in reverse.
    `one_for_one` restarts only the child that ended, and `rest_for_one` also those after it.
    `on_event` also gets the events of nested supervisors' children.
    """

    def __init__(
        self,
        children: Sequence[Child],
        *,
        strategy: Literal["one_for_one", "rest_for_one"] = "one_for_one",
        budget: RestartBudget | None = None,
        on_event: Callable[[ChildEvent], None] | None = None,
    ) -> None:
        if len({child.name for child in children}) < len(children):
            raise ValueError("the children of a supervisor need distinct names")
        self._strategy = strategy
        self._budget = budget or RestartBudget()
        self._listeners = [on_event] if on_event else []
        self._changed = Signal()
        self._restart_times: deque[float] = deque()
        self._nodes = [_Node(child, self._changed, self._announce_ready) for child in children]
        for child in children:
            if isinstance(child.run, Supervisor):
                child.run._listeners.append(self._relay_from(child.name))

    async def __call__(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Run the children until a significant one finishes, or none is left.

        Raises `RemoteError` when a child fails in its first start or fatally, or a significant one
        fails for good. Raises `Escalation` when the restart budget is spent.
        """
        self._restart_times.clear()
        for node in self._nodes:
            node.state, node.delay, node.was_ready = "waiting", 0, False
        failure: Exception | None = None
        async with anyio.create_task_group() as group:
            try:
                await self._supervise(group, task_status)
            except (Escalation, RemoteError) as exception:
                failure = exception  # raised outside the group, which would wrap it
            finally:
                await self._stop_all()
        if failure:
            raise failure

    def snapshot(self) -> tuple[ChildSnapshot, ...]:
        """Return the current state of every child, including those of nested supervisors."""
        return tuple(
            ChildSnapshot(
                node.child.name,
                node.state,
                node.restarts,
                node.last_error,
                node.child.run.snapshot() if isinstance(node.child.run, Supervisor) else (),
            )
            for node in self._nodes
        )

    async def _supervise(self, group: TaskGroup, task_status: TaskStatus[None]) -> None:
        ready = done = False
        while not done:
            changed = self._changed.subscribe()
            if exited := next((node for node in self._nodes if node.state == "exited"), None):
                done = await self._handle_exit(exited)
                continue
            in_order = not ready or self._strategy == "rest_for_one"
            if self._launch(group, in_order=in_order) and not ready:
                ready = True
                task_status.started()
            done = all(node.state == "stopped" for node in self._nodes)
            if not done:
                await changed.wait()
        if not ready:
            task_status.started()

    def _launch(self, group: TaskGroup, *, in_order: bool) -> bool:
        """Start the children whose turn it is, and tell whether none is held back."""
        for node in self._nodes:
            if node.state == "waiting":
                node.launch(group)
            if node.state == "starting" and in_order:
                return False
        return True

    async def _handle_exit(self, node: _Node) -> bool:
        """Apply the child's restart rule, and tell whether the supervisor is done."""
        child, error = node.child, node.error
        node.state = "stopped"
        again = child.restart == "permanent" or (child.restart == "transient" and error is not None)
        # What never came up is misconfigured, and trying again only delays the message.
        hopeless = error is not None and not node.was_ready
        if error and child.is_fatal and child.is_fatal(error):
            hopeless = True
        if again and not hopeless and self._spend_restart():
            self._emit(ChildEvent(child.name, "restarting", error))
            await self._restart(node)
            return False
        self._emit(ChildEvent(child.name, "failed" if error else "finished", error))
        if again and not hopeless:
            raise Escalation(
                f"gave up on {child.name} after {len(self._restart_times)} restarts",
                boundary=error["boundary"] if error else child.name,
            ) from (RemoteError(error) if error else None)
        if error and (hopeless or child.significant):
            raise RemoteError(error)
        return child.significant

    def _spend_restart(self) -> bool:
        now, times = anyio.current_time(), self._restart_times
        while times and now - times[0] > self._budget.window:
            times.popleft()
        if len(times) >= self._budget.restarts:
            return False
        times.append(now)
        return True

    async def _restart(self, node: _Node) -> None:
        doublings = min(len(self._restart_times) - 1, 30)
        node.delay = min(self._budget.first_delay * 2**doublings, self._budget.max_delay)
        node.state = "waiting"
        node.restarts += 1
        if self._strategy == "rest_for_one":
            later = self._nodes[self._nodes.index(node) + 1 :]
            alive = [other for other in later if other.state in ("starting", "running")]
            await self._stop(alive)
            for other in alive:
                await other.stop(timeout=math.inf)  # never two lives of one child at once
                if other.child.restart == "temporary":
                    other.state = "exited"
                else:
                    other.state, other.delay = "waiting", 0
                    other.restarts += 1

    async def _stop_all(self) -> None:
        try:
            with anyio.CancelScope(shield=True):
                await self._stop(self._nodes)
        finally:
            # asyncio's `task.cancel()` goes through a shield. The rest then stop all at once.
            for node in self._nodes:
                node.cancel()

    async def _stop(self, nodes: Sequence[_Node]) -> None:
        for node in reversed(nodes):
            was_alive = node.state in ("starting", "running")
            if not await node.stop(timeout=node.child.stop_timeout):
                self._emit(ChildEvent(node.child.name, "stop_overdue"))
            elif was_alive and node.error:
                self._emit(ChildEvent(node.child.name, "failed", node.error))

    def _announce_ready(self, child: Child) -> None:
        self._emit(ChildEvent(child.name, "started"))

    def _relay_from(self, name: str) -> Callable[[ChildEvent], None]:
        return lambda event: self._emit(replace(event, path=f"{name}/{event.path}"))

    def _emit(self, event: ChildEvent) -> None:
        for listener in self._listeners:
            listener(event)
