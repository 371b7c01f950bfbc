"""`python -m bench.gpu` on the CPU, with small models."""

import json
import subprocess
import sys

import pytest
from support.runs import ROOT

from bench.gpu.dry._layout import Layout
from bench.gpu.dry._report import check_method, rows_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


def test_it_agrees_with_the_plain_loop_for_each_architecture(tmp_path):
    models = ["tiny", "tiny-qwen3-vl", "tiny-qwen3.5"]
    flags = ["--model", *models, "--no-compile", "--episodes", "7", "2", "--minutes=20"]
    flags += [f"--out={tmp_path}/out.json"]
    subprocess.run([sys.executable, "-m", "bench.gpu", *flags], check=True, timeout=1300)
    reports = json.loads((tmp_path / "out.json").read_text())["models"]
    for model in models:
        assert reports[model]["agreement"]["gradient_cosine"] > 0.999
        assert reports[model]["agreement"]["gradient_norm_ratio"] == pytest.approx(1, abs=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_dry_run_counts_the_memory_that_the_cpu_really_takes():
    checked = check_method(Layout("small", "lora", 1, lengths=(4200,), dtype="float32"))
    assert abs(checked["error"]) < 0.1


def test_two_cards_of_24_gb_hold_the_7b_at_its_longest_prompt():
    [row] = rows_of(Layout("qwen2.5-vl-7b", "lora", 2, lengths=(28_000,), sharded=True))
    assert 19 < row["peak_gib"] <= 21
    assert row["doctors_estimate_gib"] == pytest.approx(row["peak_gib"], rel=0.05)
    assert row["tower"]["attention_calls"] <= 200
    assert row["tower"]["host_syncs"] <= 5
