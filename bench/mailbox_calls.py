"""The CPU time of one `Mailbox.call`, by the number of callers that share the mailbox.

python bench/mailbox_calls.py
"""

import statistics
import time

import anyio

from dart.actors import Mailbox

CALLS = 16_000
CAPACITY = 8
ROUNDS = 5


async def microseconds_per_call(callers: int) -> float:
    mailbox = Mailbox[int, int]("echo", CAPACITY)

    async def call() -> None:
        for number in range(CALLS // callers):
            await mailbox.call(number, timeout=600)

    began = time.process_time()
    async with anyio.create_task_group() as tasks:
        for _ in range(callers):
            tasks.start_soon(call)
        for _ in range(CALLS):
            envelope = await mailbox.receive()
            envelope.reply(envelope.message)
    return (time.process_time() - began) / CALLS * 1e6


def main() -> None:
    costs: dict[int, list[float]] = {100: [], 800: []}
    for _ in range(ROUNDS):
        for callers, found in costs.items():
            options = {"use_uvloop": True}
            found.append(anyio.run(microseconds_per_call, callers, backend_options=options))
    for callers, found in costs.items():
        median = statistics.median(found)
        print(f"{callers} callers: {median:.0f} µs a call ({min(found):.0f} to {max(found):.0f})")


if __name__ == "__main__":
    main()
