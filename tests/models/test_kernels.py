"""A fused kernel that transformers has picked up must agree with its plain version."""

import functools
import inspect

import pytest
from support.learners import random_groups, samples_of, trainer
from transformers.models.qwen3_5 import modeling_qwen3_5

from dart.testing import write_tiny_qwen3_5

pytestmark = pytest.mark.slow
KERNELS = {"torch_chunk_gated_delta_rule": "fla", "causal_conv1d_fn": "causal_conv1d"}
FLAWS = {
    "none": lambda output: output,
    "values": lambda output: 1.01 * output,
    "gradient": lambda output: 2 * output - output.detach(),
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("function", KERNELS)
def test_a_kernel_that_disagrees_is_switched_off(tmp_path, monkeypatch, function, flaw):
    model = write_tiny_qwen3_5(tmp_path / "model", text_only=True)
    samples = samples_of(random_groups())[:2]
    expected = trainer(model).score(samples)
    plain = inspect.unwrap(getattr(modeling_qwen3_5, function))

    @functools.wraps(plain)
    def fused(*args, **keywords):
        result = plain(*args, **keywords)
        if isinstance(result, tuple):
            return FLAWS[flaw](result[0]), *result[1:]
        return FLAWS[flaw](result)

    (tmp_path / f"{KERNELS[function]}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(modeling_qwen3_5, function, fused)
    learner = trainer(model)
    is_off = flaw != "none"
    assert any("The kernel of" in note for note in learner.notes) == is_off
    assert getattr(modeling_qwen3_5, function) is (plain if is_off else fused)
    assert learner.score(samples) == [pytest.approx(one, abs=1e-5) for one in expected]
