"""What makes a GPU fast must give the plain path's results, or be switched off."""

from functools import partial

import PIL.Image
import pytest
import torch
from support.learners import assert_close, random_groups, record_gradients, trainer

from dart.learn._requests import Update
from dart.learn.trainer import _logprob_model
from dart.learn.trainer._layers import LayerRunner
from dart.models import _window_attention
from dart.models._load import find_family, load_model

only_qwen = pytest.mark.parametrize("tiny_vision_model", ["qwen"], indirect=True)


@pytest.fixture
def second_gradient(tiny_model, tmp_path):
    """The second update's, since only then the adapter and the reference make a difference."""

    def train(**settings):
        learner = trainer(tiny_model, kl=0.5, learning_rate=0.02, **settings)
        gradients = record_gradients(learner)
        for seed in range(2):
            updated = learner.update(Update(random_groups(seed), str(tmp_path / "v")))
        print(*updated.notes)
        return gradients[1]

    yield train
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.parametrize("tokens", [1, 12], ids=["causal", "branching"])
def test_padding_changes_no_gradient(second_gradient, monkeypatch, tokens):
    expected = second_gradient(micro_batch_tokens=tokens)
    monkeypatch.setitem(_logprob_model._LENGTH_MULTIPLES, "cpu", 16)
    assert_close(second_gradient(micro_batch_tokens=tokens), expected, tolerance=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # torch warns itself while it traces
def test_compiled_layers_give_the_same_gradient(second_gradient, monkeypatch, capsys):
    """Traced as on a GPU, but without generating kernels, which takes minutes on a CPU."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    assert_close(second_gradient(compile=True), second_gradient(), tolerance=1e-3)
    printed = capsys.readouterr().out
    assert "torch.compile for training with a mask is on" in printed
    assert "torch.compile for scoring with a mask is on" in printed


def wrong_values(output):
    return 1.01 * output


def wrong_gradient(output):
    return 2 * output - output.detach()


def no_compiler(output):
    raise RuntimeError("found no C compiler")


@pytest.mark.slow
@pytest.mark.parametrize("flaw", [wrong_values, wrong_gradient, no_compiler])
def test_a_compiler_that_disagrees_is_switched_off(second_gradient, monkeypatch, capsys, flaw):
    def compile_badly(function, **_):
        return lambda *args, **kw: flaw(function(*args, **kw))

    monkeypatch.setattr(torch, "compile", compile_badly)
    assert_close(second_gradient(compile=True), second_gradient())
    assert "torch.compile for training with a mask is switched off" in capsys.readouterr().out


@pytest.mark.parametrize(("capacity", "kept"), [(100, 0), (1000, 6), (10_000, 8)])
def test_layers_keep_their_activations_while_those_fit(monkeypatch, capacity, kept):
    """On a pretend GPU, where each pass of a layer takes 100 bytes."""
    calls = []
    used = [0]

    class Layer(torch.nn.Module):
        def forward(self, hidden):
            calls.append(self)
            used[0] += 100
            return hidden.sin()

    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: used[0])
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: used[0])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (capacity / 0.9 - used[0], 0))
    layers = torch.nn.Sequential(*(Layer() for _ in range(8)))
    LayerRunner(checkpointing="auto", compiles=False, dtype=torch.float32).take_over(layers)
    layers(torch.ones(1, 1, 1, requires_grad=True)).backward()
    assert [calls.count(layer) for layer in layers] == [1] * kept + [2] * (8 - kept)


def features_and_plain(folder, size):
    family = find_family(str(folder), {})
    model = load_model(family, family.name, torch.device("cpu"))
    pixels = family.pixels(PIL.Image.effect_noise(size, 80).convert("RGB"))
    [plain] = model.model.get_image_features(**pixels).pooler_output
    return partial(family.features, model, pixels), plain


@pytest.mark.slow
@only_qwen
@pytest.mark.parametrize("size", [(56, 56), (224, 112), (476, 140), (140, 644), (840, 532)])
def test_the_tower_batches_its_windows(tiny_vision_model, monkeypatch, size):
    features, plain = features_and_plain(tiny_vision_model, size)
    features()
    calls = []

    def counted(*inputs):
        calls.append(inputs)
        return torch.nn.functional.scaled_dot_product_attention(*inputs)

    monkeypatch.setattr(_window_attention, "scaled_dot_product_attention", counted)
    torch.testing.assert_close(features(), plain, atol=1e-4, rtol=1e-4)
    assert 2 <= len(calls) <= 4 + 1  # one block with windows, and one without


@only_qwen
def test_a_tower_that_disagrees_is_switched_off(tiny_vision_model, monkeypatch):
    monkeypatch.setattr(_window_attention, "_rotate", lambda vectors, cos, sin: vectors)
    features, plain = features_and_plain(tiny_vision_model, (224, 140))
    torch.testing.assert_close(features(), plain)
    assert (
        "in the vision tower is switched off, as it differs" in trainer(tiny_vision_model).notes[0]
    )
