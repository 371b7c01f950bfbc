"""Merged weights against plain PEFT, which keeps the adapter apart."""

import json
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support.adapters import gap, plain_model, with_adapter, write_adapter
from support.learners import trainer

from bench.architectures._compare import episode
from bench.architectures._models import MODELS
from dart.config import ConfigError
from dart.learn._requests import Trajectory, Update
from dart.models._load import find_family, load_model
from dart.models._merge import base_dtype, write_merged
from dart.policy._checkpoint import require_whole
from dart.store import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::peft")]


def merge(adapter, out, dtype=None):
    family = find_family(str(adapter), {})
    return write_merged(family, str(adapter), dtype or base_dtype(family, str(adapter)), out)


def loaded(name):
    return load_model(find_family(str(name), {}), str(name), torch.device("cpu"))


def set_base(adapter, base):
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": base}))


def copy_of(model, folder, **options):
    shutil.copytree(model, folder)
    plain_model(model, **options).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tied_model(tiny_model, tmp_path_factory):
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("tied") / "model")
    config = transformers.AutoConfig.from_pretrained(folder, tie_word_embeddings=True)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        {"r": 5, "use_rslora": True, "rank_pattern": {"q_proj": 2}},
        {"use_dora": True},
        {"modules_to_save": ["lm_head", "norm"]},
        {"modules_to_save": ["embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"trainable_token_indices": [3, 5]},
    ],
    ids=str,
)
def test_any_lora_merges_to_what_peft_computes(tied_model, tmp_path, settings):
    adapted = write_adapter(plain_model(tied_model), tmp_path / "adapter", **settings)
    merge(tmp_path / "adapter", tmp_path / "out")
    assert gap(adapted, plain_model(tied_model)) > 1e-2
    assert gap(adapted, plain_model(tmp_path / "out")) < 1e-4
    assert gap(adapted, loaded(tmp_path / "adapter")) < 1e-4


@pytest.mark.parametrize("name", ["Qwen3-VL MoE", "Qwen3.5 MoE", "SmolVLM", "DeepSeek-V3"])
def test_a_checkpoint_of_each_family_merges_whole(tmp_path, name):
    MODELS[name](base := tmp_path / "base")
    learner = trainer(base, folder=tmp_path, learning_rate=0.01)
    sees = learner._policy_model.input_builder.image_token is not None
    steps = episode(RunFolder(tmp_path), sees)[:2]
    samples = learner.tokenize(steps).samples
    group = [Trajectory(str(n), n, [one]) for n, one in enumerate(samples)]
    learner.update(Update([group], str(tmp_path / "v1")))
    merge(tmp_path / "v1", out := tmp_path / "out")
    require_whole(out, str(base))
    adapted = with_adapter(base, tmp_path / "v1")
    assert gap(adapted, plain_model(out)) < 1e-4 < 1e-2 < gap(adapted, plain_model(base))
    again = trainer(out, folder=tmp_path)
    assert again.tokenize(steps).samples == samples
    assert again.score(samples) == [pytest.approx(one, abs=1e-4) for one in learner.score(samples)]


def test_an_adapter_keeps_its_own_tokens_and_template(tiny_model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    model = plain_model(tiny_model)
    tokenizer.add_tokens([f"<new{n}>" for n in range(model.config.vocab_size)])
    tokenizer.chat_template = "{{ messages[0].content }}<new0>"
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    adapted = write_adapter(model, tmp_path / "a", modules_to_save=["embed_tokens", "lm_head"])
    tokenizer.save_pretrained(tmp_path / "a")
    merge(tmp_path / "a", tmp_path / "out")
    merged = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (len(merged), merged.chat_template) == (len(tokenizer), tokenizer.chat_template)
    assert gap(adapted, plain_model(tmp_path / "out")) < 1e-4


def test_the_precision_is_the_bases_and_its_rounding_is_told(tiny_model, tmp_path):
    base = copy_of(tiny_model, tmp_path / "base", dtype=torch.bfloat16)
    write_adapter(plain_model(base), tmp_path / "a", size=1e-3)
    [note] = merge(tmp_path / "a", tmp_path / "half")
    assert "to bfloat16 errs by" in note
    weights = load_file(tmp_path / "half" / "model.safetensors")
    assert {one.dtype for one in weights.values()} == {torch.bfloat16}
    assert merge(tmp_path / "a", tmp_path / "exact", torch.float32) == []


def test_an_adapter_on_the_hub_may_lie_on_another(tiny_model, tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--adapter"
    snapshot = repository / "snapshots" / ("a" * 40)
    lower = write_adapter(plain_model(tiny_model), snapshot).merge_and_unload()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    upper = write_adapter(lower, tmp_path / "upper", seed=1)
    set_base(tmp_path / "upper", "someone/adapter")
    assert gap(upper, loaded(tmp_path / "upper")) < 1e-4


@pytest.mark.parametrize(
    ("base", "words"),
    [
        (None, "names no base model"),
        ("{}/gone", "gone holds no model"),
        ("{}/a", "lead to no model"),
        ("{}/other", "cannot be merged into"),
    ],
)
def test_an_adapter_without_its_base_is_refused(tiny_model, tmp_path, base, words):
    write_adapter(plain_model(tiny_model), tmp_path / "a")
    copy_of(tiny_model, tmp_path / "other", num_hidden_layers=1)
    set_base(tmp_path / "a", base and base.format(tmp_path))
    with pytest.raises(ConfigError, match=words):
        loaded(tmp_path / "a")


def test_a_pickled_adapter_is_refused(tiny_model, tmp_path):
    write_adapter(plain_model(tiny_model), tmp_path)
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(ConfigError, match="loads no pickles"):
        loaded(tmp_path)
