"""A stored batch gives the loss, the gradient's norm and the weights that the release gave."""

import pytest
from release import internals, numerics, stored

METRIC_TOLERANCE = 1e-4
CHANGE_TOLERANCE = 0.01
"""As a share of the change's norm. AdamW magnifies rounding where a gradient is nearly zero."""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    families = ("llama", "qwen")
    return {name: numerics.write_model(name, tmp_path_factory.mktemp(name)) for name in families}


@pytest.mark.parametrize("case", numerics.CASES)
def test_two_updates_give_the_released_numbers(case, models, tmp_path):
    updates = numerics.train(case, models[case.split()[0]], tmp_path)
    for found, released in zip(updates, stored.recorded("numerics")[case].values(), strict=True):
        metrics = pytest.approx(released["metrics"], rel=METRIC_TOLERANCE, abs=1e-5)
        assert found["metrics"] == metrics
        assert found["changes"].keys() == released["changes"].keys()
        for name, sketch in released["changes"].items():
            allowed = CHANGE_TOLERANCE * sketch[0]
            assert found["changes"][name] == pytest.approx(sketch, abs=allowed), name


@pytest.mark.slow
@pytest.mark.parametrize("case", ["llama lora", "llama full", "qwen lora", "qwen full"])
def test_a_checkpoint_keeps_the_keys_of_its_state(case, models, tmp_path):
    """A resume loads by these keys, so one more or fewer makes older checkpoints unreadable."""
    numerics.train(case, models[case.split()[0]], tmp_path)
    parameters = stored.recorded("checkpoint-parameters")[case]
    kinds = ("weight", "step", "exp_avg", "exp_avg_sq")
    released = {f"{parameter}/{kind}" for parameter in parameters for kind in kinds}
    assert stored.checkpoint_state(tmp_path / "v2").keys() == released


@pytest.mark.parametrize(("kind", "learning_rate"), [("lora", 1e-5), ("full", 1e-6)])
def test_the_default_learning_rate_stays(kind, learning_rate, models, tmp_path):
    """AdamW's first step moves a weight by the learning rate."""
    config = numerics.configure(tmp_path, models["llama"], [f"train.weights={kind}"])
    batch = numerics.stored_batch("llama", config)
    internals.Learner(config).update(batch, 0, tmp_path / "v1")
    base = numerics.read_weights(models["llama"])
    trained = numerics.read_weights(tmp_path / "v1")
    name = max(name for name in trained if "v_proj" in name)  # for LoRA, B, which starts at zero
    change = trained[name] - base.get(name, 0)
    assert change.abs().max().item() == pytest.approx(learning_rate, rel=0.05)
