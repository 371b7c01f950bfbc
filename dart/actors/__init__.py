"""Supervisors, mailboxes, leases and child processes on anyio. Usable without the rest of dart."""

from dart.actors._bridge import AsyncioBridge, open_asyncio_bridge
from dart.actors._errors import (
    ErrorDict,
    Fault,
    RemoteError,
    boundary,
    deadline,
    describe,
    headline,
    keep_secret,
)
from dart.actors._lease import LeasePool, LeaseStatistics
from dart.actors._mailbox import Envelope, Mailbox, MailboxClosed
from dart.actors._process import Process, ProcessExited, open_process
from dart.actors._signal import Signal
from dart.actors._specs import Child, ChildEvent, ChildSnapshot, RestartBudget
from dart.actors._supervisor import Escalation, Supervisor
from dart.actors._watchdog import watchdog
from dart.actors._worker import Worker, open_worker, serve_parent

__all__ = [
    "AsyncioBridge",
    "Child",
    "ChildEvent",
    "ChildSnapshot",
    "Envelope",
    "ErrorDict",
    "Escalation",
    "Fault",
    "LeasePool",
    "LeaseStatistics",
    "Mailbox",
    "MailboxClosed",
    "Process",
    "ProcessExited",
    "RemoteError",
    "RestartBudget",
    "Signal",
    "Supervisor",
    "Worker",
    "boundary",
    "deadline",
    "describe",
    "headline",
    "keep_secret",
    "open_asyncio_bridge",
    "open_process",
    "open_worker",
    "serve_parent",
    "watchdog",
]
