"""Which rewards can go to a worker process, and which have to stay with their state."""

import importlib
import sys
import textwrap
import uuid

import pytest

from dart.gateway.rewards._messages import find_unplain
from dart.gateway.rewards._state import KeepsState, require_same, state_of

STATELESS = {
    "constants": """
        import enum, logging, re
        from decimal import Decimal
        from math import isclose
        from os import environ
        from pathlib import Path
        Kind = enum.Enum("Kind", "A B")
        TABLE = {"a": [1, (2.5, None)], "b": {Decimal(1), Path("x"), re.compile("y")}, "c": []}
        log = logging.getLogger(__name__)
        def reward(task, answer, weights=(1, 2)):
            log.info(environ.get("HOME"))
            return isclose(len(TABLE), Kind.A.value) or answer in {"x", "y"}
    """,
    "state that it does not reach": """
        SEEN = []
        async def agent(task, endpoint): SEEN.append(task)
        def reward(task, answer): return 1
    """,
    "its own local state": """
        def reward(task, answer):
            count = 0
            def add():
                nonlocal count
                count += 1
            add()
            return count
    """,
    "an object with settings": """
        import dataclasses, functools
        @dataclasses.dataclass(slots=True)
        class Grader:
            tolerance: float = 0.1
            def __call__(self, scale, task, answer): return self.tolerance * scale
        reward = functools.partial(Grader(), 2)
    """,
    "a library's decorator": """
        from unittest import mock
        @mock.patch.dict("os.environ", {"A": "b"})
        def reward(task, answer): return 1
    """,
    "a library's constants": """
        import json, operator, types, typing
        from multiprocessing import Manager
        from random import uniform
        from sys import stderr
        import numpy
        class Result(typing.NamedTuple): is_right: bool
        TABLE = [object(), json.JSONDecoder(), operator.itemgetter(0), numpy.array([0.2, 0.8])]
        SCALE = types.MappingProxyType({"a": 1})
        def reward(task, answer):
            return TABLE, SCALE, Manager, uniform(0, 1), stderr, Result(True).is_right
    """,
    "dart's own": "from dart.calculator import reward",
}
STATEFUL = {
    "sets calls": """
        calls = 0
        def count():
            global calls
            calls += 1
        def reward(task, answer): count()
    """,
    "sets total": """
        def make():
            total = 0
            def reward(task, answer):
                nonlocal total
                total += 1
            return reward
        reward = make()
    """,
    "SEEN is an empty set": "SEEN = set()\ndef reward(task, answer): return answer in SEEN",
    "seen is an empty list": """
        class Grader:
            def __init__(self): self.seen = []
            def grade(self, task, answer): return len(self.seen)
        reward = Grader().grade
    """,
    "Shared.notes is an empty dict": """
        class Shared: notes = {}
        def reward(task, answer): return Shared.notes[answer]
    """,
    "holds a ThreadPoolExecutor": """
        from concurrent.futures import ThreadPoolExecutor
        POOL = ThreadPoolExecutor()
        def reward(task, answer): return POOL.submit(len, answer).result()
    """,
    "holds a ContextVar": """
        from contextvars import ContextVar
        NOTE = ContextVar("note")
        def reward(task, answer): return NOTE.get()
    """,
    "may keep its results": """
        import functools
        @functools.cache
        def model(): return object()
        def reward(task, answer): return model()
    """,
    "BY_NAME is an empty dict": """
        BY_NAME = {}
        def grade_sum(answer): return BY_NAME.get(answer, 0)
        def reward(task, answer): return globals()["grade_" + task["kind"]](answer)
    """,
    "STACKED is an empty dict": """
        from unittest import mock
        STACKED = {}
        @mock.patch.dict("os.environ", {"A": "b"})
        @mock.patch.dict("os.environ", {"C": "d"})
        def reward(task, answer): return STACKED.get(answer, 0)
    """,
    "BY_TYPE is an empty dict": """
        import functools
        BY_TYPE = {}
        @functools.singledispatch
        def grade(answer): return 0
        @grade.register
        def _(answer: str): return BY_TYPE.get(answer, 0)
        def reward(task, answer): return grade(answer)
    """,
    "Handed.notes is an empty dict": """
        class Handed: notes = {}
        def get(): return Handed()
        def reward(task, answer): return get().notes.get(answer, 0)
    """,
    "TABLE.seen is an empty list": """
        class Table(dict): pass
        TABLE = Table(a=1)
        TABLE.seen = []
        def reward(task, answer): return len(TABLE.seen)
    """,
    "uses import_module": """
        import importlib
        def reward(task, answer): return importlib.import_module(task["kind"]).grade(answer)
    """,
    "gave a RuntimeError": """
        class Lazy:
            @property
            def __class__(self): raise RuntimeError("not connected")
        CLIENT = Lazy()
        def reward(task, answer): return CLIENT
    """,
    "too large": "WORDS = list(range(5000))\ndef reward(task, answer): return answer in WORDS",
    "uses breakpoint": "def reward(task, answer): breakpoint()",
}


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def module_of(source):
        names.append(f"reward_{uuid.uuid4().hex}")
        (tmp_path / f"{names[-1]}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(names[-1])

    yield module_of
    for name in names:
        del sys.modules[name]


def state(module):
    return state_of(module.reward, module.__name__)


@pytest.mark.parametrize("name", STATELESS)
def test_a_reward_without_state_looks_the_same_after_a_call_and_a_new_import(module_of, name):
    module = module_of(STATELESS[name])
    first = state(module)
    module.reward({"result": "1"}, "1")
    assert state(module) == first
    assert state(importlib.reload(module)) == first


@pytest.mark.parametrize("reason", STATEFUL)
def test_state_is_named(module_of, reason):
    with pytest.raises(KeepsState, match=reason):
        state(module_of(STATEFUL[reason]))


@pytest.mark.parametrize(
    "line",
    [
        "return {0}.shared.NOTES",
        "from {0} import shared; return shared.NOTES",
        "from {0} import shared; return getattr(shared, answer)",
    ],
)
def test_state_is_found_in_a_folder_that_has_no_init_file(module_of, tmp_path, line):
    folder = tmp_path / f"folder_{uuid.uuid4().hex}"
    folder.mkdir()
    (folder / "shared.py").write_text("NOTES = {}")
    source = f"import {folder.name}.shared\ndef reward(task, answer): {line.format(folder.name)}"
    with pytest.raises(KeepsState, match="NOTES is an empty dict"):
        state(module_of(source))


@pytest.mark.parametrize(
    "change",
    [
        "COUNTS['a'][0] += 1",
        "helper.LIMIT = 2",
        "reward.calls = 1",
        "Settings.scale = 3",
        "reward.__defaults__[0].append(1)",
        "helper.check = lambda: 2",
        "TALLY[0] += 1",
        "GRADERS[0].scale = 3",
    ],
)
def test_a_change_of_anything_that_it_reaches_is_seen(module_of, change):
    helper = module_of("LIMIT = 1\ndef check(): return LIMIT")
    module = module_of(f"""
        import {helper.__name__} as helper
        import numpy, types
        TALLY = numpy.zeros(2)
        GRADERS = [types.SimpleNamespace(scale=1), types.SimpleNamespace(scale=2)]
        COUNTS = {{"a": [0]}}
        class Settings: scale = 2
        def reward(task, answer, memory=[]):
            return COUNTS, helper.check(), reward.calls, Settings.scale, TALLY, GRADERS
        reward.calls = 0
    """)
    before = state(module)
    exec(change, vars(module))
    with pytest.raises(KeepsState, match="differs"):
        require_same(before, state(module), "differs")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"a": [1, 2.5, None, True, "\ud83d", float("nan")]}, None),
        ([(1, 2)], tuple),
        ({1: 2}, dict),
        (b"", bytes),
        (type("Text", (str,), {})(), "Text"),
        pytest.param(10**5000, int, id="huge"),
    ],
)
def test_only_what_json_keeps_whole_is_plain(value, expected):
    found = find_unplain(value)
    assert found is expected or found.__name__ == expected
