"""Parquet and fine-tuning data, loaded as their users load them."""

import json
import shutil

import datasets
import pandas
import pytest
from support import own
from support.own import ADD, ADD_CALL, HI, ask, own_config
from support.runs import game_config
from support.viewing import SCREEN, SPOT, write_desktop_run

import dart
from dart.cli import main
from dart.testing import completion


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_desktop_run(tmp_path_factory.mktemp("desktop"))


def export(run, out, *flags):
    assert main(["export", str(run), "--format", out.suffix[1:], "--out", str(out), *flags]) == 0
    return out


def load(file):
    return datasets.Dataset.from_parquet(str(file), cache_dir=file.parent / "cache")


@pytest.mark.slow
def test_parquet_holds_what_jsonl_does(run, tmp_path, monkeypatch):
    monkeypatch.setattr("dart.report._parquet._GROUP_BYTES", 50_000)
    lines = [*map(json.loads, export(run, tmp_path / "a.jsonl").read_text().splitlines())]
    rows = load(file := export(run, tmp_path / "a.parquet"))
    for row, line in zip(rows, lines, strict=True):
        assert (row.keys(), row["reward"]) == (line.keys(), line["reward"])
        assert json.loads(row["fault"] or "null") == line["fault"]
        for step, said in zip(row["steps"], line["steps"], strict=True):
            actions = [{k: v for k, v in one.items() if v is not None} for one in step["actions"]]
            decoded = {name: json.loads(step[name]) for name in ("prompt", "sent_prompt", "tools")}
            assert step | decoded | {"actions": actions} == said
    frame = pandas.read_parquet(file)
    assert (len(frame), frame.reward.mean(), frame.reward.isna().sum()) == (10, 0.25, 2)


def test_successes_become_chats_with_their_images(run, tmp_path):
    rows = load(export(run, tmp_path / "chats.parquet", "--successes"))
    assert [len(row["images"]) for row in rows] == [1, 2, 3] * 2
    assert rows[0]["images"][0].size == SCREEN
    _, asked, reply = rows[0]["messages"]
    assert [part["type"] for part in asked["content"]] == ["text", "image"]
    assert "<|box_start|>({},{})<|box_end|>".format(*SPOT) in reply["content"][0]["text"]


def test_chats_never_lose_their_images_silently(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("blobs"))
    out = tmp_path / "chats.parquet"
    assert main(["export", str(copy), "--format", "parquet", "--successes", "--out", str(out)]) == 2
    assert "blobs: lacks the prompts' images" in capsys.readouterr().err
    assert not out.exists()


def test_evaluations_stay_out_of_fine_tuning_data(tmp_path, vllm, learner):
    vllm.reply = lambda _: completion("type a")
    assert dart.run(game_config(tmp_path, vllm, "train.max_updates=1", "eval.episodes=3")).evals
    rows = load(export(tmp_path / "run", tmp_path / "chats.parquet", "--successes"))
    assert [row["messages"][-1] for row in rows] == [{"role": "assistant", "content": "type a"}] * 8


def test_tool_calls_keep_openais_form(tmp_path, vllm, monkeypatch):
    async def body(client, _):
        await ask(client, HI, tools=[ADD])
        return 1

    monkeypatch.setattr(own, "body", body)
    vllm.reply = lambda _: completion(ADD_CALL)
    dart.run(own_config(tmp_path, vllm))
    row = load(export(tmp_path / "run", tmp_path / "chats.parquet", "--successes"))[0]
    [call] = row["messages"][-1]["tool_calls"]
    assert call["function"] == {"name": "add", "arguments": '{"a": 2, "b": 3}'}
    assert json.loads(row["tools"]) == [ADD]


def test_a_run_without_a_success_gives_an_empty_table(tmp_path, vllm):
    vllm.reply = lambda _: completion("type b")
    dart.run(game_config(tmp_path, vllm))
    frame = pandas.read_parquet(export(tmp_path / "run", tmp_path / "a.parquet", "--successes"))
    assert (len(frame), "messages" in frame) == (0, True)
