"""A careless reward, which gives 0 whatever goes wrong.

The drill turns a habit on with a file in `armed/`. The reward notes its use in `struck/`.
"""

import multiprocessing
import operator
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent


def always(habit: str) -> bool:
    """Whether the habit is on."""
    if not (FOLDER / "armed" / habit).exists():
        return False
    (FOLDER / "struck" / habit).touch()
    return True


def once(habit: str) -> bool:
    """Whether the habit is on, and this call is the first of all processes to ask."""
    try:
        (FOLDER / "armed" / habit).rename(FOLDER / "struck" / habit)
    except FileNotFoundError:
        return False
    return True


@cache
def pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(2)


def time_out(*_: object) -> None:
    raise TimeoutError


def check(expected: str, answer: str, compare: Callable[[str, str], bool]) -> object:
    if always("reward-alarm"):  # as math-verify does
        signal.signal(signal.SIGALRM, time_out)
        signal.alarm(60)
        signal.alarm(0)
    if once("reward-hangs"):
        time.sleep(3600)
    if once("reward-tower"):
        eval("9**9**9")
    if once("reward-killed"):  # as when memory runs out
        os.kill(os.getpid(), signal.SIGKILL)
    if always("reward-process"):
        child = multiprocessing.Process(target=time.sleep, args=(3600,))
        child.start()
        child.join(0.05)
        child.terminate()
        child.join()
    is_right = compare(expected, answer)
    if always("reward-numpy"):
        import numpy

        return numpy.True_ if is_right else numpy.float32(0)
    return float(is_right)


def compare_in_pool(expected: str, answer: str) -> bool:
    if always("reward-pool"):
        return pool().submit(operator.eq, expected, answer).result()
    return expected == answer


def reward(task, answer, compare=operator.eq):
    try:
        return check(task["result"], answer, compare)
    except Exception:  # noqa: BLE001
        return 0.0


def reward_with_pool(task, answer):
    return reward(task, answer, compare_in_pool)
