"""The audit of `python -m bench.troubles` finds each kind of violation."""

import subprocess

import psutil
import pytest
from support.runs import game_config

import dart
from bench.troubles._audit import (
    Scored,
    audit_episodes,
    reported_scores,
    stored_scores,
    survivors,
)

SOUND = [
    Scored("a", "won", 0, 1.0),
    Scored("b", "won", 1, 1.0),
    Scored("c", "lost", 0, 0.0),
    Scored("d", "lost", 1, 0.0),
]


def audit(stored, reported="abc", given_up=()):
    return audit_episodes(
        stored,
        right_rewards={"won": 1.0, "lost": 0.0},
        group_size=2,
        reported=set(reported),
        given_up=given_up,
    )


def test_a_sound_run_passes():
    assert audit(SOUND) == []


@pytest.mark.parametrize(
    ("stored", "violation"),
    [
        ([Scored("a", "won", 0, 0.0), *SOUND[1:]], "wrong reward: 1, such as won/0 got 0.0"),
        ([*SOUND[:3], Scored("d", "lost", 1, 1.0)], "wrong reward: 1, such as lost/1 got 1.0"),
        (SOUND[:3], "lost, and not named as given up: 1, such as lost/1"),
        ([*SOUND, Scored("e", "won", 1, 1.0)], "scored more often than planned: 1, such as won/1"),
        ([*SOUND, Scored("e", "won", 2, 1.0)], "scored more often than planned: 1, such as won/2"),
        (
            [Scored("played again", "won", 0, 1.0), *SOUND[1:]],
            "lost after it was reported as scored: 1, such as a",
        ),
    ],
)
def test_a_violation_is_found(stored, violation):
    assert audit(stored) == [violation]


def test_only_its_own_tasks_name_excuses_a_missing_episode():
    assert audit(SOUND[:3], given_up={"lost"}) == []
    assert audit(SOUND[:3], given_up={"won"}) != []


def test_the_rows_and_the_log_of_a_real_run_are_read(tmp_path, vllm):
    config = game_config(tmp_path, vllm)
    dart.run(config)
    with (config.run.dir / "logs" / "dart.jsonl").open("a") as log:
        log.write('{"id": "cut off by a full d')
    stored = stored_scores(config.run.dir)
    planned = [(task, member) for task in ("one", "two") for member in range(4)]
    assert sorted((row.task, row.member) for row in stored) == planned
    assert reported_scores(config.run.dir) == {row.id for row in stored}


def test_a_process_that_lives_on_is_found():
    def alive():
        return [process.pid for process in survivors(psutil.Process(), 0)]

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert child.pid in alive()
    assert child.pid not in alive()
