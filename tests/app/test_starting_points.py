"""Whole runs that start from an adapter or a checkpoint, against plain transformers and PEFT."""

import json
import shutil
import sys
from pathlib import Path

import anyio
import pytest
from peft import AutoPeftModelForCausalLM
from support.adapters import gap, plain_model, with_adapter, write_adapter
from support.fake_env import Game
from support.learners import plain_logprobs, random_groups, trainer
from support.real_vllm import PROGRAM
from support.runs import ROOT, run_dart, stored_episodes, write_config

import dart
from dart.app import Observer
from dart.app._eval_target import find_eval_target
from dart.app._parts import load_parts
from dart.config import Needs
from dart.learn._requests import Update
from dart.testing import write_tiny_qwen3_vl

pytestmark = pytest.mark.slow
forked = pytest.mark.usefixtures("forked_torch")

SETTINGS = """
policy.max_tokens = 2
rollout.passes = 40
data.drop_no_signal = false
eval.episodes = 4
train = { learning_rate = 0.01, groups_per_update = 2, max_updates = 1, entropy_bonus = 0.1 }
"""


def command(name, folder, model, *overrides, flags=(), code=0, **options):
    settings = [f"--set={one}" for one in (f"policy.model={model}", *overrides)]
    config = write_config(folder, text=SETTINGS)
    result = run_dart(name, config, *settings, *flags, cwd=folder, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def checkpoint_of(model, folder, weights):
    checkpoint = folder / "earlier" / "checkpoints" / "v000001"
    learner = trainer(model, weights=weights, learning_rate=0.02)
    learner.update(Update(random_groups(), str(checkpoint)))
    return checkpoint


def sampling_gap(run, model, version=0):
    """How far the logprobs that the run sampled with lie from those of `model`."""
    config = dart.load_config(write_config(run.parent), [f"run.dir={run}"])
    steps = [step for one in anyio.run(stored_episodes, config) for step in one.steps]
    gaps = []
    for step in [step for step in steps if step.policy_version == version][:8]:
        found = plain_logprobs(model, list(step.prompt_token_ids), list(step.token_ids)).tolist()
        gaps += [abs(a - b) for a, b in zip(found, step.logprobs, strict=True)]
    return max(gaps)


@forked
def test_a_run_starts_from_anothers_adapter_and_outlives_it(tmp_path, tiny_model):
    source = checkpoint_of(tiny_model, tmp_path, "lora")
    merged = with_adapter(tiny_model, source).merge_and_unload()
    named = source.relative_to(tmp_path)
    command("run", tmp_path, named)
    run = tmp_path / "run"
    assert sampling_gap(run, merged) < 1e-3 < 0.05 < sampling_gap(run, plain_model(tiny_model))

    shutil.rmtree(source)
    write_adapter(plain_model(tiny_model), source)
    assert "has changed since the run" in command("run", tmp_path, named, code=2)
    shutil.rmtree(source.parents[1])
    assert "Resuming" in command("run", tmp_path, named, "train.max_updates=2")

    latest = run / "checkpoints" / "v000002"
    by_peft = AutoPeftModelForCausalLM.from_pretrained(latest).eval()
    assert sampling_gap(run, by_peft, version=2) < 1e-3 < sampling_gap(run, merged, version=2)

    # Another config, which names the first base, evaluates it on the weights that it lies on.
    moved = run.rename(tmp_path / "moved") / "checkpoints" / "v000002"
    command("eval", tmp_path, tiny_model, flags=[f"--checkpoint={moved}"])
    [evaluation] = run.glob("evaluations/checkpoint-*")
    assert sampling_gap(evaluation, by_peft) < 1e-3
    assert run_dart("merge", moved, "--out=whole", cwd=tmp_path).returncode == 0
    assert gap(plain_model(tmp_path / "whole"), by_peft) < 1e-4


@forked
def test_a_full_checkpoint_is_kept_without_its_optimizer(tmp_path, tiny_model):
    source = checkpoint_of(tiny_model, tmp_path, "full")
    expected = plain_model(source)
    assert run_dart("merge", source, "--out=whole", cwd=tmp_path).returncode == 0
    assert gap(plain_model(tmp_path / "whole"), expected) == 0
    command("run", tmp_path, source, "train.weights=full")
    assert sampling_gap(tmp_path / "run", expected) < 1e-3
    assert not [*tmp_path.glob("whole/state"), *tmp_path.glob("run/start/*/state")]
    shutil.rmtree(source)
    command("try", tmp_path, source)


@forked
def test_vllm_is_started_with_the_merged_weights(tmp_path, tiny_model):
    adapted = write_adapter(plain_model(tiny_model), tmp_path / "adapter", use_dora=True)
    program = tmp_path / "vllm"
    script = ROOT / "tests" / "support" / "fake_vllm_program.py"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
    program.chmod(0o755)
    settings = ["policy.model=./adapter", "policy.gpus=0", f"policy.vllm={program}"]
    run_dart("try", write_config(tmp_path), *(f"--set={one}" for one in settings), cwd=tmp_path)
    served = json.loads((tmp_path / "gpu-0.json").read_text())["arguments"][1]
    assert gap(plain_model(served), adapted) < 1e-4


@pytest.mark.vllm
@pytest.mark.skipif(not PROGRAM, reason="DART_TEST_VLLM does not name a vllm command")
def test_a_real_vllm_serves_a_merged_vision_model_and_the_next_adapter(tmp_path):
    base = write_tiny_qwen3_vl(tmp_path / "base")
    adapted = write_adapter(plain_model(base), tmp_path / "adapter", use_dora=True)
    settings = ["policy.gpus=0", f"policy.vllm={Path.cwd() / PROGRAM}", "train.device=cpu"]
    settings += ["policy.vllm_args=--max-model-len=4096"]
    command("run", tmp_path, "./adapter", *settings, timeout=1200)
    run = tmp_path / "run"
    [start] = run.glob("start/*/")
    trained = with_adapter(start, run / "checkpoints" / "v000001")
    gaps = [sampling_gap(run, adapted), sampling_gap(run, trained, version=1)]
    print(gaps, off := sampling_gap(run, plain_model(base)))
    assert max(gaps) < 1e-3 < 0.05 < off


def test_what_cannot_be_a_start_is_refused_with_the_fix(tmp_path, tiny_model, vllm):
    source = checkpoint_of(tiny_model, tmp_path, "lora")
    earlier = source.parents[1]
    (earlier / "run.json").touch()
    assert f"such as the latest, {source}" in command("run", tmp_path, earlier, code=2)
    said = command("run", tmp_path, source, f"policy.urls={vllm.url}", code=2)
    assert f"dart merge {source} --out" in said


@forked
def test_a_merge_overwrites_nothing_and_leaves_no_half_folder(tmp_path, tiny_model):
    write_adapter(plain_model(tiny_model), adapter := tmp_path / "adapter")
    result = run_dart("merge", adapter, "--out", tiny_model, cwd=tmp_path)
    assert (result.returncode, "overwrites nothing" in result.stderr) == (2, True)
    (adapter / "adapter_model.safetensors").write_bytes(b"cut off")
    result = run_dart("merge", adapter, "--out=whole", cwd=tmp_path)
    assert (result.returncode, "cannot be merged" in result.stderr) == (2, True)
    assert [*tmp_path.iterdir()] == [adapter]


def test_an_evaluation_drops_the_settings_that_need_training(tmp_path, vllm, monkeypatch):
    """A plug-in's default makes the config be checked again."""
    declared = Needs(defaults={"policy.max_tokens": 7})(type("Game", (Game,), {}))
    monkeypatch.setattr("support.fake_env.Game", declared)
    text = 'train.kl = 0\ndata.filter = "builtins:bool"\nwarmup.generator = "builtins:list"'
    config = dart.load_config(write_config(tmp_path, vllm, text))
    target = anyio.run(find_eval_target, config, None, None, Observer())
    assert load_parts(target.config)[0].config.policy.max_tokens == 7
