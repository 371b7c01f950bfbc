"""What saves memory must leave the update as it is, and what does not fit must not stop the run."""

from functools import partial

import pytest
import structlog
import torch
from msgspec.structs import replace
from support.learners import (
    assert_close,
    plain_logprobs,
    random_groups,
    record_gradients,
    samples_of,
    train_config,
    trainer,
)
from support.runs import game_config
from transformers import AutoModelForCausalLM

import dart
from bench.architectures._models import MODELS
from dart.learn._memory import MemoryLimits
from dart.learn._requests import Load, Trajectory, Update
from dart.learn.trainer import _layers
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer
from dart.models._load import find_family, load_model
from dart.records import Sample
from dart.testing import by_seed


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(_layers, "_SLICE_TOKENS", 5)
    monkeypatch.setattr(_layers, "_PROBE_TOKENS", 6)


def second_gradient(model, folder, **settings):
    learner = trainer(model, kl=0.5, learning_rate=0.01, **settings)
    gradients = record_gradients(learner)
    for seed in range(2):
        updated = learner.update(Update(random_groups(seed), str(folder / "v")))
    return gradients[1], [note for note in updated.notes if "switched off" in note]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 1e-3),
        ({"weights": "full"}, 1e-3),
        ({"gradient_checkpointing": "offload"}, 1e-3),
        ({"dtype": "bfloat16"}, 0.2),
    ],
)
def test_a_sliced_mlp_gives_the_plain_gradient(
    tiny_model, tmp_path, small_slices, capsys, settings, tolerance
):
    plain, _ = second_gradient(tiny_model, tmp_path, **settings | {"gradient_checkpointing": False})
    capsys.readouterr()
    sliced, objections = second_gradient(tiny_model, tmp_path, **settings)
    assert "Slicing the MLP is on" in capsys.readouterr().out
    assert objections == []
    assert_close(sliced, plain, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Qwen3.5 MoE", "gpt-oss", "Gemma 3 text"])
def test_other_mlps_give_the_plain_gradient(tmp_path, small_slices, name):
    """They have experts, give a second result, and have a norm after them."""
    model = tmp_path / "model"
    MODELS[name](model)
    plain, _ = second_gradient(model, tmp_path, gradient_checkpointing=False)
    sliced, objections = second_gradient(model, tmp_path)
    assert [line for line in objections if not line.startswith("Packing")] == []
    assert_close(sliced, plain, 1e-3)


def test_slices_are_computed_twice_and_not_three_times(tiny_model, tmp_path, small_slices):
    learner = trainer(tiny_model)
    group = [Trajectory(str(n), n, [Sample([2] * 12, [5], [-1])]) for n in range(2)]
    learner.update(Update([group], str(tmp_path / "v")))  # with the checks
    learner._is_base_model = True  # which spares the pass of the reference
    rows = []
    projection = learner._policy_model.logprob_model.layers[0].mlp.up_proj
    projection.register_forward_hook(lambda *call: rows.append(call[2].shape[1]))
    learner.update(Update([group], str(tmp_path / "v")))
    assert rows == [5, 5, 2] * 2


def test_an_mlp_that_mixes_tokens_is_not_sliced(tiny_model, tmp_path, small_slices):
    learner = trainer(tiny_model)
    for layer in learner._policy_model.logprob_model.layers:
        layer.mlp.forward = partial(lambda plain, x: plain(x).cumsum(1), layer.mlp.forward)
    notes = learner.update(Update(random_groups(), str(tmp_path / "v"))).notes
    assert "Slicing the MLP is switched off, as it differs" in notes[-1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # torch warns itself while it traces
def test_compiled_slices_give_the_plain_gradient(tiny_model, tmp_path, small_slices, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    monkeypatch.setattr(torch._dynamo.config, "fail_on_recompile_limit_hit", True)
    plain, _ = second_gradient(tiny_model, tmp_path, gradient_checkpointing=False)
    try:
        compiled, objections = second_gradient(tiny_model, tmp_path, compile=True)
    finally:
        torch.compiler.reset()
    assert objections == []
    assert_close(compiled, plain, 1e-3)


def test_weights_that_are_stored_wide_are_narrowed_only_on_their_way_to_the_device(tiny_model):
    family = find_family(str(tiny_model), {})
    model = load_model(family, family.name, torch.device("cpu"), "bfloat16", may_stay_wide=True)
    assert not any(one.untyped_storage().resizable() for one in model.parameters())  # mapped

    learner = trainer(tiny_model, dtype="bfloat16")
    weights = learner._policy_model.model.parameters()
    assert {one.dtype for one in weights if not one.requires_grad} == {torch.bfloat16}
    plain = AutoModelForCausalLM.from_pretrained(tiny_model, dtype=torch.bfloat16)
    [sample, *_] = samples_of(random_groups())
    expected = plain_logprobs(plain, sample.prompt, sample.reply).tolist()
    assert learner.score([sample]) == [pytest.approx(expected, abs=0.05)]


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_a_learner_that_takes_turns_is_empty_between_requests(tiny_model, tmp_path, weights):
    settings = {"weights": weights, "dtype": "bfloat16", "kl": 0.1}
    load = Load(str(tiny_model), train_config(**settings), "")
    learners = [Trainer(replace(load, takes_turns=one), ProcessGroup()) for one in (False, True)]
    for seed in range(2):
        digests = set()
        for learner in learners:
            with learner.on_device():
                digests.add(learner.update(Update(random_groups(seed), str(tmp_path))).digest)
        assert len(digests) == 1
    moments = [state["exp_avg"] for state in learners[1]._optimizer.state.values()]
    tensors = [*learners[1]._policy_model.tensors(), *moments]
    assert {one.untyped_storage().nbytes() for one in tensors} == {0}


def test_a_step_past_the_length_that_fits_is_set_aside(tiny_model, tmp_path):
    learner = Trainer(Load(str(tiny_model), train_config(), "", fitting_length=4), ProcessGroup())
    group = [Trajectory(str(n), n % 2, [Sample([2] * n, [5], [-1])]) for n in (2, 3, 4)]
    assert learner.update(Update([group], str(tmp_path / "v"))).unused == {"4": "out_of_memory"}


def test_remedies_that_keep_every_step_come_first(tmp_path):
    class Log:
        def warning(self, event, **fields):
            events.append(event)

    events = []
    settings = ["train.gpus=0,1", "train.gradient_checkpointing=auto"]
    limits = MemoryLimits(game_config(tmp_path, None, *settings), Log())
    for _ in range(6):
        limits.note_samples(Sample([2] * length, [5]) for length in (999, 2999))
        assert limits.tighten()
    assert events == [
        *("gradient_checkpointing", "smaller_micro_batches", "shard", "gradient_checkpointing"),
        *("out_of_memory", "out_of_memory"),
    ]
    assert (limits.settings.gradient_checkpointing, limits.fitting_length) == ("offload", 850)


def test_no_step_is_set_aside_at_a_length_that_has_fitted(tmp_path):
    limits = MemoryLimits(game_config(tmp_path, None, "train.kl=0"), structlog.get_logger())
    limits.note_samples([Sample([2] * 5000, [5])])
    limits.note_success()
    limits.note_samples([Sample([2] * 5500, [5])])
    assert (limits.tighten(), limits.fitting_length) == (True, 5001)
    limits.note_samples([Sample([2] * 5000, [5])])
    assert not limits.tighten()


@pytest.mark.slow
@pytest.mark.anyio
async def test_one_step_that_cannot_fit_does_not_stop_the_run(tmp_path, vllm, learner, monkeypatch):
    def reply(request):
        status, body = by_seed(request)
        return status, body | {"prompt_token_ids": [1] * (5000 if len(vllm.requests) == 1 else 3)}

    async def short_of_memory(request, reply, *, timeout, call=learner.call):
        if isinstance(request, Load):
            limits.append(request.fitting_length or 10**9)
        if isinstance(request, Update):
            lengths = [len(sample.prompt) for sample in samples_of(request.groups)]
            if 5000 in lengths and limits[-1] > 5000:
                raise RuntimeError("CUDA out of memory")
        return await call(request, reply, timeout=timeout)

    limits = []
    vllm.reply = reply
    monkeypatch.setattr(learner, "call", short_of_memory)
    settings = ["train.groups_per_update=1", "data.drop_no_signal=false", "eval.episodes=0"]
    summary = await dart.arun(game_config(tmp_path, vllm, *settings, "env.max_concurrent=1"))
    assert (summary.policy_version, summary.incidents, limits) == (2, [], [10**9, 4251])
