import json

import msgspec

from dart.actors import ErrorDict, Fault, RemoteError, describe
from dart.report import format_error


class NeedsTwo(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def raised(exception, cause=None):
    try:
        raise exception from cause
    except BaseException as caught:  # noqa: BLE001
        return caught


def test_an_error_keeps_its_type_message_traceback_and_cause():
    error = describe(raised(NeedsTwo(7, "bad"), OSError("disk")), "learner")
    assert (error["type"], error["message"], error["boundary"]) == ("NeedsTwo", "7: bad", "learner")
    assert "in raised" in error["traceback"]
    assert (error["cause"]["message"], error["cause"]["retryable"]) == ("disk", True)
    assert describe(RemoteError(json.loads(json.dumps(error)))) == error


def test_groups_keep_their_members_and_a_lone_member_is_unwrapped():
    lone = ExceptionGroup("", [Fault("down", boundary="policy")])
    error = describe(ExceptionGroup("both", [lone, KeyError("k")]), "tree")
    assert [(e["type"], e["boundary"]) for e in error["children"]] == [
        ("Fault", "policy"),
        ("KeyError", "tree"),
    ]


def test_odd_exceptions_can_still_be_stored():
    first, second = ValueError("\udcff" + "x" * 10**6), Unprintable()
    first.__cause__, second.__cause__ = second, first
    data = msgspec.json.encode(describe(first))
    assert len(data) < 50_000
    assert msgspec.json.decode(data, type=ErrorDict)["cause"]["type"] == "Unprintable"


def test_only_foreign_errors_are_shown_with_a_traceback():
    assert format_error(describe(raised(Fault("plain words")))) == "plain words"
    shown = format_error(describe(raised(NeedsTwo(1, "\x1b[2J"))))
    assert "NeedsTwo: 1: \\x1b[2J\nTraceback" in shown


def test_many_copies_of_one_fault_are_that_fault():
    copies = ExceptionGroup("", [Fault("the disk is full"), Fault("the disk is full")])
    assert describe(copies)["message"] == "the disk is full"
    assert len(describe(ExceptionGroup("", [Fault("one"), Fault("two")]))["children"]) == 2
