"""TensorBoard and Weights & Biases, read back from their files."""

import json

import pytest
from support.runs import game_config
from support.waiting import wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import dart
from dart.testing import completion

TRAIN = ["train.groups_per_update=1", "data.drop_no_signal=false", "eval.episodes=4"]


def scalars(folder, tag):
    events = EventAccumulator(str(folder / "run" / "metrics" / "tensorboard")).Reload()
    return [(one.step, one.value) for one in events.Scalars(tag)]


def wandb_records(data):
    """A LevelDB log: blocks of 32 KiB. The file and each piece have a head of 7 bytes."""
    at, record = 7, b""
    while at < len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
        at += rest if (rest := -at % 2**15) < 7 else 0
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(record)
            record = b""


def sabotage(tmp_path, monkeypatch, code):
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys, time\nif 'dart.metrics' in sys.orig_argv: {code}"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


@pytest.mark.slow
def test_tensorboard_gets_each_figure_once_across_a_resume(tmp_path, vllm, learner):
    for passes in (1, 2):
        settings = "metrics.tensorboard=true", f"rollout.passes={passes}"
        summary = dart.run(game_config(tmp_path, vllm, *TRAIN, *settings))
    assert scalars(tmp_path, "train/episodes") == [(n, 4) for n in (1, 2, 3, 4)]
    evals = [(one.version, one.success_rate) for one in summary.evals]
    assert scalars(tmp_path, "eval/success_rate") == evals
    assert scalars(tmp_path, "rollout/scored")[-1] == (28, summary.episodes.scored)


@pytest.mark.slow
def test_what_a_sampler_reports_reaches_a_sink(tmp_path, vllm, learner, monkeypatch):
    (tmp_path / "reporting_sampler.py").write_text(
        "from dart.algorithm import report_metric\n"
        "def choose(state):\n"
        "    report_metric('tasks', len(state.tasks))\n"
        "    return state.unplayed[0]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings = ["metrics.tensorboard=true", "data.sampler=reporting_sampler:choose"]
    dart.run(game_config(tmp_path, vllm, *TRAIN, *settings))
    assert scalars(tmp_path, "train/sampler/tasks")[0] == (1, 2)


@pytest.mark.slow
def test_wandb_records_them_offline_and_no_secret(tmp_path, vllm, learner, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = "metrics.wandb=mine", "policy.api_key=very-secret"
    summary = dart.run(game_config(tmp_path, vllm, *TRAIN, *settings))
    [file] = (tmp_path / "run" / "metrics" / "wandb").glob("offline-run-*/*.wandb")
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item}
        for one in wandb_records(file.read_bytes())
    ]
    evals = [(row["version"], row["eval/success_rate"]) for row in rows if "eval/n" in row]
    assert evals == [(one.version, one.success_rate) for one in summary.evals]
    assert [row["version"] for row in rows if "train/reward" in row] == [1, 2]
    assert b"very-secret" not in file.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["os._exit(1)", "time.sleep(600)"])
def test_a_failing_sink_stops_no_run_and_catches_up(tmp_path, vllm, learner, monkeypatch, failure):
    config, events = game_config(tmp_path, vllm, *TRAIN, "metrics.tensorboard=true"), []
    with monkeypatch.context() as patch:
        patch.setattr("dart.metrics._feed._LAST_TIMEOUT", 1)
        sabotage(tmp_path, patch, failure)
        assert dart.run(config, on_event=events.append).state == "finished"
    assert [event.data["sink"] for event in events if event.kind == "sink_failed"] == [
        "tensorboard"
    ]
    dart.run(config)
    assert scalars(tmp_path, "train/episodes") == [(1, 4), (2, 4)]


@pytest.mark.slow
def test_a_sink_that_failed_is_tried_again_as_the_run_ends(tmp_path, vllm, monkeypatch):
    once = str(tmp_path / "failed")
    sabotage(
        tmp_path, monkeypatch, f"os.path.exists({once!r}) or os._exit(os.mkdir({once!r}) or 1)"
    )
    events = []

    def reply(_):
        wait_for(lambda: any(one.kind == "sink_failed" for one in events))
        return completion("type a")

    vllm.reply = reply
    dart.run(game_config(tmp_path, vllm, "metrics.tensorboard=true"), on_event=events.append)
    assert scalars(tmp_path, "rollout/scored") == [(8, 8)]


def test_a_missing_sink_is_a_warning_with_its_install_command(tmp_path, vllm, monkeypatch):
    monkeypatch.setitem(dart.config._problems.EXTRAS, "wandb", ("no_such_module",))
    events, config = [], game_config(tmp_path, vllm, "metrics.wandb=mine")
    assert dart.run(config, on_event=events.append).episodes.scored == 8
    assert "dart-rl[wandb]" in next(one.message for one in events if one.kind == "sink_failed")
