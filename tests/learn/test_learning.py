"""The whole command, with the real embedded server and the real learner."""

import json

import pytest
from support.runs import ROOT, run_dart, status, write_config

from bench.architectures._models import MODELS

pytestmark = pytest.mark.slow

TRAIN = "train.learning_rate = 0.005\ntrain.groups_per_update = 2\npolicy.max_tokens = 1\n"
SABOTAGE = """
import os, signal, sys
if "dart.learn" in sys.orig_argv:
    import dart.learn.trainer._trainer

    class NeedsTwo(Exception):
        def __init__(self, code, detail):
            super().__init__(f"code {{code}}: {{detail}}")

    def sabotage(*_):
        {}

    dart.learn.trainer._trainer.loss_weights = sabotage
"""


def train_tiny(folder, model, *overrides, **options):
    settings = [f"policy.model={model}", "rollout.max_steps=1", "rollout.group_size=8", *overrides]
    flags = [f"--set={setting}" for setting in settings]
    return run_dart("run", write_config(folder, text=TRAIN), *flags, cwd=folder, **options)


def updates(run):
    events = map(json.loads, (run / "logs" / "dart.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "update"]


@pytest.mark.usefixtures("forked_torch")
def test_a_tiny_model_learns_across_a_resume(tmp_path, tiny_model):
    for limit in (3, 40):
        result = train_tiny(tmp_path, tiny_model, "rollout.passes=40", f"train.max_updates={limit}")
        assert (result.returncode, result.stderr) == (0, "")
    found = status(tmp_path / "run")
    assert found["evals"][0]["success_rate"] < 0.4 < 0.7 < found["evals"][-1]["success_rate"]
    assert f"Checkpoint  {found['checkpoint']}" in result.stdout
    assert all(u["logprob_gap"] < 1e-4 for u in updates(tmp_path / "run") if not u["staleness"])


@pytest.mark.parametrize(
    ("sabotage", "kind", "words"),
    [
        ('raise NeedsTwo(7, "boom")', "NeedsTwo", ["code 7: boom", "in sabotage"]),
        (
            'print("last words"); os.kill(os.getpid(), signal.SIGKILL)',
            "ProcessExited",
            ["learner process was killed by SIGKILL", "last words"],
        ),
    ],
    ids=["raises", "is killed"],
)
def test_the_learners_own_failure_reaches_terminal_and_store(
    tmp_path, tiny_model, sabotage, kind, words
):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(sabotage))
    result = train_tiny(tmp_path, tiny_model, "rollout.passes=40", python_path=[tmp_path])
    found = status(tmp_path / "run")
    assert (result.returncode, found["state"]) == (1, "failed")
    for told in (found["error"]["cause"], found["incidents"][0]["error"]):
        assert (told["type"], told["boundary"]) == (kind, "learner")
        assert all(word in told["message"] + told["traceback"] for word in words)
    assert all(word in result.stderr for word in [kind, *words])


def test_full_weights_train_under_torchrun_and_are_evaluated(tmp_path, tiny_model):
    settings = ["train.weights=full", "train.gpus=0,1", "train.device=cpu", "train.max_updates=8"]
    result = train_tiny(tmp_path, tiny_model, *settings, "rollout.passes=40")
    assert (result.returncode, result.stderr) == (0, "")
    assert all(u.get("fresh_logprob_gap", 0) < 1e-4 for u in updates(tmp_path / "run"))
    flags = [
        "--against=base",
        "--json",
        f"--set=policy.model={tiny_model}",
        "--set=rollout.max_steps=1",
    ]
    change = json.loads(run_dart("eval", "config.toml", *flags, cwd=tmp_path).stdout)["change"]
    assert change == pytest.approx(status(tmp_path / "run")["change"])
    assert change["low"] > 0


def test_a_real_model_trains_in_a_real_browser(tmp_path):
    settings = [f"run.dir={tmp_path / 'run'}", "run.backend=trio", "eval.episodes=3"]
    settings += ["train.max_updates=2", "train.groups_per_update=1", "env.max_concurrent=4"]
    flags = [f"--set={setting}" for setting in settings]
    result = run_dart("run", ROOT / "config" / "quickstart.toml", *flags, cwd=tmp_path, timeout=900)
    assert (result.returncode, result.stderr) == (0, "")
    found = status(tmp_path / "run")
    assert (found["policy_version"], found["episodes"]["fault"]) == (2, 0)
    assert updates(tmp_path / "run")[0]["logprob_gap"] < 0.02


@pytest.mark.usefixtures("forked_torch")
def test_the_terminal_says_what_is_trained_and_what_is_switched_off(tmp_path):
    MODELS["Phi-3 with LongRoPE"](tmp_path / "model")
    settings = ["train.max_updates=1", "data.drop_no_signal=false", "policy.max_tokens=2"]
    result = train_tiny(tmp_path, tmp_path / "model", *settings, "eval.episodes=0")
    assert result.returncode == 0
    for words in (
        "LoRA reaches down_proj, gate_up_proj, o_proj, qkv_proj in",
        "The learner computes each step of over 160 tokens alone",
        "The model server's cache is switched off past 160 tokens",
    ):
        assert result.stdout.count(words) == 1


@pytest.mark.parametrize("command", ["try", "doctor", "doctor --train"])
@pytest.mark.usefixtures("forked_torch")
def test_try_and_doctor_say_so_too(tmp_path, command):
    MODELS["Phi-3 with LongRoPE"](tmp_path / "model")
    settings = [f"policy.model={tmp_path / 'model'}", "policy.max_tokens=2", "rollout.max_steps=1"]
    flags = [f"--set={setting}" for setting in [*settings, "policy.template={thinks=false}"]]
    result = run_dart(*command.split(), write_config(tmp_path, text=TRAIN), *flags, cwd=tmp_path)
    assert result.returncode == 0
    assert result.stderr.count("The model server's cache is switched off past 160 tokens") == 1
    assert result.stderr.count("policy.template has thinks, which changed nothing") == 1
    assert result.stderr.count("LoRA reaches down_proj") == command.count("--train")
