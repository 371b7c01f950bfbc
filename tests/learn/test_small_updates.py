"""Updates far below bfloat16's resolution still reach the served weights, on average."""

import pytest
import torch
from safetensors.torch import load_file
from support.learners import random_groups, trainer
from transformers import AutoModelForCausalLM

from dart.learn._requests import Update
from dart.learn.trainer._masters import dithered
from dart.testing import write_tiny_llama


def test_dithered_values_round_to_what_they_were():
    every_value = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16)
    values = every_value[~every_value.isnan()].repeat(8)
    masters = dithered(values, torch.Generator().manual_seed(0))
    assert masters.bfloat16().equal(values)
    assert (masters != values.float()).float().mean() > 0.99


def test_true_float32_values_are_kept():
    values = torch.tensor([0.1, -1 / 3, 0.0])
    assert dithered(values, torch.Generator()).equal(values)


def flat(weights):
    return torch.cat([weights[name].detach().double().flatten() for name in sorted(weights)])


@pytest.mark.slow
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_twenty_steps_at_darts_rate_show_in_the_published_weights(tmp_path, stored):
    """The share is the published change, projected on the change of the masters."""
    model = AutoModelForCausalLM.from_pretrained(write_tiny_llama(tmp_path / "tiny"))
    model.config.update({"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.02})
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(model.config, dtype=stored).save_pretrained(tmp_path / "tiny")
    learner = trainer(tmp_path / "tiny", weights="full", dtype="bfloat16", learning_rate=1e-7)
    masters = learner._policy_model.trained()
    masters_before = flat(masters)
    served_before = flat(load_file(tmp_path / "tiny" / "model.safetensors")).bfloat16().double()
    for _ in range(20):
        learner.update(Update(random_groups(), str(tmp_path / "v")))

    served = flat(load_file(tmp_path / "v" / "model.safetensors"))
    assert served.equal(flat(masters).float().bfloat16().double())
    update = flat(masters) - masters_before
    share = float((served - served_before) @ update / (update @ update))
    print(f"{share:.1%} of the update shows, over {len(update)} weights")
    assert 0.9 < share < 1.1
