"""`dart doctor --train`, with the real learner."""

import pytest
from support.runs import run_dart, write_config

from dart.testing import MODEL, error

pytestmark = pytest.mark.slow

IGNORE_ADAPTERS = """
import sys
if "dart.policy.embedded._server" in sys.orig_argv:
    from dart.policy.embedded._model import ServedModel

    ServedModel.add_adapter = ServedModel._activate = lambda *_: None
"""


@pytest.fixture
def doctor(tmp_path, tiny_model):
    config = write_config(tmp_path, text="train.lora_rank = 8\npolicy.max_tokens = 8\n")
    flags = ["doctor", config, "--train", f"--set=policy.model={tiny_model}"]
    return lambda *more: run_dart(*flags, *more, cwd=tmp_path, python_path=[tmp_path])


@pytest.mark.usefixtures("forked_torch")
def test_it_proves_the_path_and_leaves_nothing(doctor, tmp_path):
    result = doctor()
    assert (result.returncode, list((tmp_path / "run").glob("trial"))) == (0, [])
    for words in ("s per sample, peak memory", "learner differ by", "read the checkpoint"):
        assert words in result.stdout
    assert "too little" not in result.stdout


@pytest.mark.usefixtures("forked_torch")
def test_a_server_that_ignores_the_new_weights_fails(doctor, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(IGNORE_ADAPTERS)
    result = doctor()
    assert (result.returncode, "but does not use it" in result.stdout) == (1, True)


@pytest.mark.usefixtures("forked_torch")
def test_a_server_with_another_model_and_another_disk_fails(doctor, vllm):
    def answer(path, body):
        if "lora_path" in body:
            return error(404, "No adapter found.")
        return usual(path, body | {"model": MODEL})

    usual, vllm.answer = vllm.answer, answer
    result = doctor(f"--set=policy.urls={vllm.url}")
    assert result.returncode == 1
    assert "FAIL logprobs" in result.stdout
    assert f"FAIL publish   the model server at {vllm.url}" in result.stdout
