"""A typed, bounded queue of requests to one actor."""

from collections import deque
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel

from dart.actors._errors import Fault, RemoteError, deadline, describe
from dart.actors._signal import Signal

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class MailboxClosed(Fault):
    """The error of using a mailbox that has been closed."""


class Envelope(Generic[Request, Reply]):
    """One message from a mailbox, with the means to answer it. Only the first answer counts."""

    def __init__(self, message: Request) -> None:
        self.message = message
        """The message that was sent."""
        self.abandoned = False
        """True once the caller has stopped waiting, so the work can be dropped."""
        self._answered = anyio.Event()
        self._answer: tuple[Reply] | RemoteError | None = None

    def reply(self, value: Reply) -> None:
        """Give the caller `value` as its answer."""
        self._settle((value,))

    def fail(self, exception: BaseException) -> None:
        """Make the caller raise a `RemoteError` that describes `exception`."""
        self._settle(RemoteError(describe(exception)))

    async def answer(self) -> Reply:
        """Wait for the reply and return it, or raise the `RemoteError` that `fail` made."""
        try:
            await self._answered.wait()
        finally:
            self.abandoned = self._answer is None
        if isinstance(self._answer, RemoteError):
            raise self._answer
        assert self._answer is not None
        return self._answer[0]

    def _settle(self, answer: tuple[Reply] | RemoteError) -> None:
        if self._answer is None:
            self._answer = answer
            self._answered.set()


class Mailbox(Generic[Request, Reply]):
    """A typed, bounded queue of messages to one actor. Senders wait while it is full.

    It outlives its reader, so restarting the actor loses no queued message.
    """

    def __init__(self, name: str, capacity: int) -> None:
        if capacity < 1:
            raise ValueError("a mailbox needs a capacity of at least 1")
        self._name = name
        self._room = anyio.Semaphore(capacity)
        """It wakes one sender at a time, so the cost of a message does not grow with them."""
        self._queue: deque[Envelope[Request, Reply]] = deque()
        self._changed = Signal()
        self._closed = False

    def __len__(self) -> int:
        return len(self._queue)

    async def call(self, message: Request, *, timeout: float) -> Reply:
        """Send a message and wait for the answer."""
        with deadline(timeout, f"a call to {self._name}"):
            envelope = await self._put(message)
            return await envelope.answer()

    async def cast(self, message: Request, *, timeout: float) -> None:
        """Send a message that needs no answer. It waits only until the mailbox has room."""
        with deadline(timeout, f"waiting for room in {self._name}"):
            await self._put(message)

    async def receive(self) -> Envelope[Request, Reply]:
        """Wait for the oldest message whose caller has not given up, and return its envelope."""
        await anyio.lowlevel.checkpoint()
        while (envelope := self.receive_nowait()) is None:
            self._require_open()
            await self._changed.subscribe().wait()
        return envelope

    def receive_nowait(self) -> Envelope[Request, Reply] | None:
        """Return the envelope that `receive` would, or None if there is none yet."""
        while self._queue:
            self._room.release()
            if not (envelope := self._queue.popleft()).abandoned:
                return envelope
        return None

    def close(self) -> None:
        """Refuse new messages and fail the calls still queued."""
        self._closed = True
        while envelope := self.receive_nowait():
            envelope.fail(MailboxClosed(f"{self._name} is closed"))
        self._changed.notify()

    async def _put(self, message: Request) -> Envelope[Request, Reply]:
        await self._room.acquire()
        if self._closed:
            self._room.release()  # for the next sender that waits
        self._require_open()
        envelope = Envelope[Request, Reply](message)
        self._queue.append(envelope)
        self._changed.notify()
        return envelope

    def _require_open(self) -> None:
        if self._closed:
            raise MailboxClosed(f"{self._name} is closed")
