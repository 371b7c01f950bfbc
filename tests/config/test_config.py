import json

import pytest
from support.runs import ROOT

from dart import ConfigError, load_config
from dart.config import public_settings
from dart.envs import create_provider

MINIMAL = '[policy]\nmodel = "m"\n\n[tasks]\nnames = ["click-button"]\n'


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "c.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(tmp_path / "c.toml", overrides)

    return load


@pytest.mark.parametrize("preset", sorted((ROOT / "config").glob("*.toml")), ids=lambda p: p.stem)
def test_every_preset_loads(preset, monkeypatch):
    monkeypatch.setenv("OSWORLD_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("OSWORLD_TOKEN", "token")
    assert load_config(preset).run.dir.name == preset.stem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
def test_files_as_people_save_them(load, encoding, newline):
    assert load(MINIMAL.replace("\n", newline).encode(encoding)).policy.model == "m"


def test_all_problems_come_at_once_with_place_and_fix(load):
    text = (
        MINIMAL + '[rollout]\ngroup_sise = 2\nmax_steps = "many"\n[run]\nbackend = "tri"\n[evl]\n'
    )
    with pytest.raises(ConfigError) as caught:
        load(text, "env.passes=2")
    assert sorted(problem.rpartition("/")[2] for problem in caught.value.problems) == [
        "--set: env.passes is not a setting. It belongs under [rollout].",
        "c.toml:10: run.backend cannot be 'tri'. Did you mean trio?",
        "c.toml:11: evl is not a section. Did you mean eval?",
        "c.toml:7: rollout.group_sise is not a setting. Did you mean group_size?",
        "c.toml:8: rollout.max_steps must be a whole number.",
    ]


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["train.lora_rank=4", "rollout.group_size=1"], "group_size must be at least 2"),
        (["train.lora_rank=4", "policy.temperature=0.7"], "must be 1 for training"),
        (["train.kl=0", "policy.vllm_args=--logprobs-mode=raw_logits"], "holds raw_logits"),
        (["train.kl=0", "policy.vllm_args=--logits-processors,x"], "really sampled"),
        (["policy.vllm_args=--mm_processor_kwargs={}"], "or policy.processor"),
        (["train.kl=0", "policy.gpus=0,1"], "keep the learner off GPU 0"),
        (["train.device=cuda:1", "policy.gpus=0,1"], "keep the learner off GPU 1"),
        (["train.weights=full", "train.shard=false"], "can be false only for LoRA"),
        (["train.dual_clip=1"], "must be above 1"),
        (["train.kl=0", "data.pool=true", "data.pool_from=nowhere"], "which is not a folder"),
        (["eval.held_out=0.2", "eval.file=t.json"], "both set"),
        (["policy.urls=localhost:8000"], "must hold addresses"),
        (["store.url=postgres://h/db"], "must look like"),
        (["tasks.file=t.json"], "both set"),
        (["agent.kind=clicker", "env.observe=text"], 'cannot be "text"'),
        (["run.outage_timeout=nan"], "outage_timeout must be"),
        (["run.seed"], "is incomplete"),
        (["env.token=${DART_UNSET}"], "DART_UNSET}, which is not set"),
    ],
)
def test_wrong_settings_are_refused(load, overrides, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(MINIMAL, *overrides)


def test_overrides_take_the_type_of_their_key(load):
    config = load(MINIMAL, "run.seed=3", "policy.model=123", "policy.urls=http://a:1,http://b:2")
    assert (config.run.seed, config.policy.model) == (3, "123")
    assert config.policy.urls == ("http://a:1", "http://b:2")


def test_paths_are_relative_to_the_config(load, tmp_path):
    assert load(MINIMAL, "run.dir=out").run.dir == tmp_path / "out"


def test_the_environment_comes_before_the_env_file(load, tmp_path, monkeypatch):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfA=file\r\n\r\nexport B="p@ss/1"\r\n')
    monkeypatch.setenv("A", "shell")
    config = load(MINIMAL, "env.token=${A}", "store.url=mysql://u:${B}@h/db")
    assert (config.env.token, config.store.url) == ("shell", "mysql://u:p%40ss%2F1@h/db")


def test_secrets_stay_out_of_what_is_stored_or_printed(load):
    keys = ["env.token", "policy.api_key", "env.options.key"]
    config = load(MINIMAL, *(f"{key}=s3cret" for key in keys), "store.url=mysql://u:s3cret@h/db")
    assert "s3cret" not in json.dumps(public_settings(config)) + repr(config) + repr(config.origin)


def test_an_oversized_file_is_refused(load):
    with pytest.raises(ConfigError, match="limit of 1 MiB"):
        load("#" * 2**21)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('["click-button",\n]', r"t.json:\d: is not JSON"),
        ('["click-button", 3]', "item 2 is not a name"),
        ('{"a": ["x"], "a": ["y"]}', "domain 'a' twice"),
        ('["click-link", "click-link"]', "more than once"),
        ('["click-buton"]', "Did you mean click-button"),
        ('["../flight/AA/index"]', "is not a task"),
        ("[]", "names no task"),
    ],
)
def test_bad_task_lists_are_explained(load, tmp_path, content, complaint):
    (tmp_path / "t.json").write_text(content)
    with pytest.raises(ConfigError, match=complaint):
        create_provider(load('policy.model = "m"\ntasks.file = "t.json"')).tasks()
