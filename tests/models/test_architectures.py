"""Many architectures against plain transformers, and the checks that choose their paths."""

import json

import pytest
import torch
import transformers
from peft import LoraConfig
from safetensors.torch import load_file
from support.learners import random_groups, samples_of, trainer

import dart.testing
from bench.architectures._compare import compare, episode
from bench.architectures._models import MODELS
from dart.actors import Fault
from dart.config import ConfigError
from dart.learn._requests import Trajectory, Update
from dart.learn.trainer import _lora
from dart.learn.trainer._logprob_model import LogprobModel
from dart.models._inputs import InputBuilder
from dart.models._load import find_family, load_model
from dart.models.families._qwen3_5 import Qwen35Text
from dart.models.families._qwen3_vl import Qwen3Vl
from dart.policy._checkpoint import require_whole
from dart.policy.embedded import _batch
from dart.policy.embedded._model import ServedModel
from dart.policy.embedded._paths import choose_paths
from dart.store import RunFolder
from dart.testing import write_tiny_qwen3_5

pytestmark = pytest.mark.slow


@pytest.fixture
def write(tmp_path):
    def write(name):
        MODELS[name](tmp_path / "model")
        return tmp_path / "model"

    return write


def agreeing(model, weights="lora"):
    result = compare(model, model.parent / "run", weights)
    assert result.learner < 1e-4
    assert result.gradient < 1e-4
    assert result.server < 1e-4
    assert result.moved > 1e-2
    assert result.lost_tensors == set()
    return result


def server_notes(model, dtype="float32"):
    family = find_family(str(model), {})
    network = load_model(family, family.name, torch.device("cpu"), dtype)
    input_builder = InputBuilder(family, network)
    return choose_paths(ServedModel(network, input_builder), input_builder)


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("Qwen2-VL", "lora"),
        ("Qwen3-VL", "full"),
        ("Qwen3-VL MoE", "lora"),
        ("Qwen3.5", "lora"),
        ("Qwen3.5 MoE", "full"),
        ("Qwen3.5 text", "lora"),
    ],
)
def test_a_family_agrees_on_its_fast_paths(write, tmp_path, name, weights):
    model = write(name)
    result = agreeing(model, weights)
    assert (result.learner_path, result.server_path) == ("branches", "batched")
    assert result.merged_share == 4 / 7
    if weights == "full":
        require_whole(tmp_path / "run" / "v1", str(model))


@pytest.mark.parametrize(
    ("name", "weights", "paths", "words"),
    [
        ("Gemma 3", "lora", ("plain", "one by one"), "no family for this model's images"),
        ("Gemma 2", "lora", ("plain", "batched"), "the plain, slower path"),
        ("LFM2", "lora", ("no branches", "batched"), "recurrent or convolutional layers"),
        ("Mistral", "lora", ("branches in the window", "batched"), "window of 48 tokens"),
        ("Phi-3 with LongRoPE", "lora", ("branches", "batched"), "switched off past 160 tokens"),
        ("DeepSeek-V3", "lora", ("branches", "batched"), "The routed experts stay frozen."),
        ("DeepSeek-V3", "full", ("branches", "batched"), ""),  # its router's bias is a buffer
    ],
)
def test_another_model_agrees_and_says_what_is_off(write, name, weights, paths, words):
    result = agreeing(write(name), weights)
    assert (result.learner_path, result.server_path) == paths
    assert words in " ".join(result.notes)


@pytest.mark.parametrize(
    ("name", "words"), [("BERT", "depend on the tokens after them"), ("T5", "has an encoder")]
)
def test_a_model_that_is_not_causal_is_refused(write, name, words):
    with pytest.raises(Fault, match=words):
        trainer(write(name))


def test_a_model_whose_plain_pass_fails_is_refused(tiny_model, monkeypatch):
    monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", lambda *_, **__: 1 / 0)
    for load in (trainer, server_notes):
        with pytest.raises(Fault, match=r"a llama model.* plain forward pass failed with ZeroDiv"):
            load(tiny_model)


def test_a_model_without_its_processor_takes_text(write):
    model = write("Gemma 3")
    (model / "processor_config.json").unlink()
    assert "takes only text, as its processor failed" in trainer(model).notes[0]


def test_a_family_that_drops_deep_features_loses_its_fast_paths(write, monkeypatch):
    monkeypatch.setattr(Qwen3Vl, "deep_inputs", lambda *_: {})
    result = agreeing(write("Qwen3-VL"))
    assert result.learner_path == "plain"
    assert result.server_path != "batched"
    assert "differ from plain transformers" in result.notes[1]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_comparison_finds_a_state_that_leaks_between_branches(write, monkeypatch, dtype):
    monkeypatch.setattr(Qwen35Text, "recurrent_modules", lambda *_: [])
    monkeypatch.setattr(LogprobModel, "leaks_between_branches", False)
    note = trainer(write("Qwen3.5 text"), dtype=dtype).notes[-1]
    assert note.startswith("Packing with branches is switched off, as its logprobs differ")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_comparison_finds_a_batch_with_wrong_positions(tiny_model, monkeypatch, dtype):
    monkeypatch.setattr(_batch, "_position", lambda row: 0)
    [note] = server_notes(tiny_model, dtype)
    assert "batching and prefix cache are switched off, as its logprobs differ" in note


def test_the_comparison_reaches_past_a_window(write, monkeypatch):
    """Here the server's cache goes wrong only for prompts that outrun the window."""
    right = _batch._position
    monkeypatch.setattr(_batch, "_position", lambda row: right(row) % 48)
    assert "batching and prefix cache are switched off" in server_notes(write("Mistral"))[0]


@pytest.mark.parametrize(("name", "weights"), [("Qwen3-VL MoE", "full"), ("Qwen3.5 MoE", "lora")])
def test_bfloat16_keeps_the_fast_paths_and_trains(write, tmp_path, name, weights):
    model = write(name)
    learner = trainer(model, folder=tmp_path, dtype="bfloat16", weights=weights)
    assert learner._policy_model.paths.notes == []
    assert server_notes(model, "bfloat16") == []
    samples = learner.tokenize(episode(RunFolder(tmp_path), sees=True)).samples
    group = [Trajectory(str(n), n % 2, [one]) for n, one in enumerate(samples)]
    assert learner.update(Update([group], str(tmp_path / "v"))).digest


def test_a_logit_scale_that_bfloat16_would_hide_is_found(write):
    config = write("Granite") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"logits_scaling": 1.02}))
    assert trainer(config.parent, dtype="bfloat16")._policy_model.paths.is_plain


def test_lora_says_what_it_reaches(write):
    model = write("Qwen3.5 MoE")
    [line] = trainer(model).notes
    assert "in_proj_a, in_proj_b, in_proj_qkv, in_proj_z" in line
    assert line.endswith("v_proj, the routed experts in the language model's 3 layers.")
    assert trainer(model, lora_targets=("q_proj",)).notes == [
        "LoRA reaches q_proj in the language model's 3 layers. The routed experts stay frozen."
    ]
    trained = trainer(model, lora_targets=("experts",))._policy_model.trained()
    assert {name.split(".mlp.")[1] for name in trained} == {
        f"experts.{which}lora_{side}.default.weight"
        for which in ("", "base_layer.")  # as vLLM reads them
        for side in "AB"
    }


def test_lora_reaches_shared_experts_and_dense_layers_in_any_mixture(write):
    trained = trainer(write("DeepSeek-V3"), lora_targets=("up_proj",))._policy_model.trained()
    assert {name.split(".layers.")[1].split(".lora_")[0] for name in trained} == {
        "0.mlp.up_proj",
        "1.mlp.shared_experts.up_proj",
    }


def test_lora_names_a_target_that_it_leaves_out(write):
    model = write("Jamba")
    assert "It leaves out dt_proj" in trainer(model, lora_targets=("q_proj", "dt_proj")).notes[0]
    with pytest.raises(ConfigError, match="'dt_proj' is no linear layer"):
        trainer(model, lora_targets=("dt_proj",))


def test_a_run_resumes_with_every_layer_that_it_trained(write, tmp_path, monkeypatch):
    """Release 0.1.0 gave PEFT this pattern, which reaches the routed experts too."""
    model = write("DeepSeek-V3")
    pattern = r"model\.layers\..*\.(down_proj|gate_proj|o_proj|up_proj)"
    with monkeypatch.context() as release:
        release.setattr(_lora, "_new_config", lambda *_: LoraConfig(target_modules=pattern))
        first = trainer(model)
    groups = random_groups()
    first.update(Update(groups, str(tmp_path / "v1")))

    resumed = trainer(model, tmp_path / "v1")
    assert ", the routed experts in" in resumed.notes[0]
    assert resumed.score(samples_of(groups)) == first.score(samples_of(groups))
    (tmp_path / "v1" / "adapter_config.json").write_text("{")
    with pytest.raises(Fault, match=r"adapter_config\.json cannot be read"):
        trainer(model, tmp_path / "v1")


def test_the_tiny_qwen3_5_has_tools_and_thinking(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_tiny_qwen3_5(tmp_path))
    call = {"function": {"name": "click", "arguments": {"at": [1, 2]}}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "reasoning_content": "why", "tool_calls": [call]},
        {"role": "tool", "content": "done"},
    ]

    def render(messages, **options):
        return tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **options
        )

    assert render(messages) == (
        "<|im_start|>user\nGo.<|im_end|>\n<|im_start|>assistant\n<think>\nwhy\n</think>\n\n"
        "<tool_call>\n<function=click>\n<parameter=at>\n[1, 2]\n</parameter>\n</function>\n"
        "</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\ndone\n</tool_response>"
        "<|im_end|>\n<|im_start|>assistant\n<think>\n"
    )
    assert "why" not in render([*messages, {"role": "user", "content": "Again."}])
    assert render(messages, enable_thinking=False).endswith("<think>\n\n</think>\n\n")
    assert '<tools>\n{"name": "click"}\n</tools>' in render(messages, tools=[{"name": "click"}])


def test_a_qwen3_vl_mixture_is_saved_with_its_experts_as_qwen_stores_them(tmp_path):
    model = dart.testing.write_tiny_qwen3_vl(tmp_path / "model", moe=True)
    family = find_family(str(model), {})
    loaded = family.load(str(model), torch.float32)
    family.save(loaded, dict(loaded.named_parameters()), tmp_path / "saved")
    name = "model.language_model.layers.0.mlp.experts.down_proj"
    saved = load_file(tmp_path / "saved" / "model.safetensors")[name]
    assert saved.shape == (4, 32, 128)  # experts, their width, the hidden size
    assert torch.equal(saved.mT, loaded.get_parameter(name))
