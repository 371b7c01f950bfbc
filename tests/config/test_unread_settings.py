"""A setting that has no effect gets a warning, and the config still runs."""

import pytest
from msgspec.structs import replace
from support.runs import ROOT, write_config

import dart
from dart.cli import main
from dart.config import load_plugins, unread_settings
from dart.config._fields import FIELDS
from dart.config._readers import CONDITIONS, UNCONDITIONAL

MINIWOB = ["tasks.names=click-button"]
OSWORLD = ["env.kind=osworld", "tasks.names=a", "tasks.root=.", "env.urls=http://127.0.0.1:1"]
OSWORLD += ["env.token=token"]
TABLE = ["tasks.file=tasks.jsonl"]
COMMAND = [*TABLE, "agent.kind=command", "agent.command=true"]
FUNCTION = [*TABLE, "agent.kind=json:loads"]
CHAT = [*TABLE, "agent.kind=chat", "agent.reward=json:loads"]
GAME = ["tasks.names=one", "env.kind=support.fake_env:Game"]
REMOTE = "policy.urls=http://127.0.0.1:1"
TRAIN = "train.kl=0"


class Undeclared:
    pass


@dart.Needs(reads=["agent.language"], defaults={"agent.max_texts": 3})
class Declared:
    pass


def warnings_of(folder, settings):
    (folder / "config.toml").write_text('policy.model = "m"')
    return unread_settings(load_plugins(dart.load_config(folder / "config.toml", settings)))


def test_every_setting_is_classified_once():
    """For a new setting, say in dart/config/_readers.py when it has an effect."""
    classified = [*CONDITIONS]
    for section, names in UNCONDITIONAL.items():
        classified += [f"{section}.{name}" for name in names.split()]
    settings = [f"{section}.{name}" for section, names in FIELDS.items() for name in names]
    assert sorted(classified) == sorted(settings)


DOCKER = [*OSWORLD[:3], "osworld.docker=true"]
UITARS = [*OSWORLD, "agent.kind=uitars"]
CLICKER = [*MINIWOB, "agent.kind=clicker"]
FLEET = [*MINIWOB, "policy.gpus=0,1"]
TRAINED = [*MINIWOB, TRAIN]
FULL = [*MINIWOB, "train.weights=full"]
POOLED = [*MINIWOB, "data.pool=true"]
UNDECLARED = [*GAME, f"agent.kind={__name__}:Undeclared"]
DECLARED = [*GAME, f"agent.kind={__name__}:Declared"]
JUDGE = ["judge.model=j", "judge.url=http://127.0.0.1:1/v1", "judge.rubric=Be brief."]
TAUGHT = [*TRAINED, "teacher.model=t"]
SHAPED = [*MINIWOB, "reward.episode=a:f"]

# Each setting, with configs that follow it and configs that do not.
CASES = [
    ("tasks.generator=json:loads", [["agent.kind=json:loads"]], [FUNCTION]),
    ("tasks.root=.", [MINIWOB, OSWORLD, GAME], [COMMAND]),
    ("env.urls=http://127.0.0.1:2", [OSWORLD, GAME], [MINIWOB, FUNCTION]),
    ("env.token=secret", [OSWORLD, GAME], [MINIWOB, COMMAND]),
    ("env.max_starting=2", [MINIWOB, OSWORLD, GAME], [COMMAND]),
    ("env.settle_after_reset=0", [MINIWOB, OSWORLD], [FUNCTION]),
    ("env.settle_after_action=2", [MINIWOB, OSWORLD], [FUNCTION]),
    ("env.timeout=500", [MINIWOB, GAME, [*FUNCTION, "agent.reward=json:loads"]], [FUNCTION]),
    ("env.observe=text", [MINIWOB, GAME], [COMMAND]),
    ("env.browser=chrome", [MINIWOB], [OSWORLD, GAME, COMMAND]),
    ("env.reload=false", [MINIWOB], [OSWORLD, GAME, COMMAND]),
    ("env.options.a=1", [GAME], [MINIWOB, OSWORLD, COMMAND]),
    ("osworld.boot_timeout=9", [OSWORLD], [MINIWOB, GAME]),
    ("osworld.image=mine", [DOCKER], [OSWORLD]),
    ("osworld.disk=mine.qcow2", [DOCKER], [OSWORLD]),
    ("osworld.python=sh", [OSWORLD], [MINIWOB]),
    ("osworld.cache=cache", [OSWORLD], [COMMAND]),
    ("agent.timeout=9", [COMMAND, FUNCTION], [MINIWOB, UITARS, UNDECLARED]),
    ("agent.reward_process=dart", [[*FUNCTION, "agent.reward=json:loads"]], [FUNCTION]),
    ("agent.spent_reward=-1", [COMMAND], [CLICKER, CHAT]),
    ("agent.max_images=2", [MINIWOB, CLICKER, UITARS, UNDECLARED], [COMMAND, DECLARED]),
    ("agent.drop_images=2", [MINIWOB, CLICKER, UITARS, UNDECLARED], [FUNCTION, DECLARED]),
    ("agent.max_texts=2", [UITARS], [MINIWOB, CLICKER, COMMAND, DECLARED]),
    ("agent.language=Chinese", [UITARS, DECLARED], [MINIWOB, UNDECLARED]),
    ("agent.offer_call_user=true", [UITARS], [OSWORLD]),
    ("agent.page_text=false", [MINIWOB], [CLICKER, UITARS, FUNCTION]),
    ("agent.click_by=point", [CLICKER], [MINIWOB, UITARS]),
    (
        "agent.allow_shell=true",
        [[*OSWORLD, "agent.kind=pyautogui"]],
        [[*MINIWOB, "agent.kind=pyautogui"], [*OSWORLD, "agent.kind=qwen-xml"], UITARS, COMMAND],
    ),
    ("policy.family=a:B", [MINIWOB, [*TRAINED, REMOTE]], [FLEET, [*MINIWOB, REMOTE]]),
    ("policy.api_key=secret", [[*MINIWOB, REMOTE]], [MINIWOB, FLEET]),
    ("policy.tensor_parallel=2", [FLEET], [MINIWOB]),
    ("policy.vllm=other", [FLEET], [MINIWOB]),
    ("policy.vllm_args=--enforce-eager", [FLEET], [[*MINIWOB, REMOTE]]),
    ("policy.start_timeout=9", [FLEET], [MINIWOB]),
    ("policy.max_pixels=200000", [CLICKER, OSWORLD, COMMAND, GAME], [MINIWOB]),
    ("policy.processor.a=1", [CLICKER, [*CLICKER, REMOTE, TRAIN]], [MINIWOB, [*CLICKER, REMOTE]]),
    ("policy.tool_parser=pythonic", [COMMAND], [MINIWOB, CHAT]),
    ("policy.device=cpu", [MINIWOB], [FLEET, [*TRAINED, REMOTE]]),
    ("rollout.max_steps=3", [MINIWOB, COMMAND], [CHAT]),
    ("train.shard=true", [[*TRAINED, "train.gpus=0,1"]], [TRAINED]),
    ("train.image_cache_gib=1", [[*CLICKER, TRAIN]], [TRAINED]),
    ("reward.group=a:f", [TRAINED], [MINIWOB]),
    ("reward.timeout=9", [SHAPED], [TRAINED]),
    ("reward.options.a=1", [SHAPED], [TRAINED]),
    ("judge.max_images=2", [[*CLICKER, *JUDGE]], [[*MINIWOB, *JUDGE]]),
    (
        "warmup.solver_episodes=9",
        [[*TRAINED, "warmup.solver=a:f"]],
        [[*TRAINED, "warmup.generator=a:f"]],
    ),
    ("teacher.api_key=secret", [[*TAUGHT, "teacher.urls=http://127.0.0.1:1"]], [TAUGHT]),
    ("teacher.device=cpu", [TAUGHT], [[*TAUGHT, "teacher.urls=http://127.0.0.1:1"]]),
    ("teacher.max_concurrent=2", [[*TAUGHT, "teacher.urls=http://127.0.0.1:1"]], [TAUGHT]),
    ("train.advantage=rloo", [TRAINED, TAUGHT], [[*TAUGHT, "teacher.reward_weight=0"]]),
    ("data.revisit=0.2", [[*TRAINED, "data.sampler=frontier"]], [TRAINED]),
    ("train.vision=full", [[*CLICKER, "train.weights=full"]], [FULL]),
    ("train.lora_rank=4", [TRAINED], [FULL]),
    ("train.lora_alpha=4", [TRAINED], [FULL]),
    ("train.lora_targets=q_proj", [TRAINED], [FULL]),
    ("train.clip_low=0.1", [TRAINED], [[*MINIWOB, "train.loss=cispo"]]),
    ("train.dual_clip=3", [TRAINED], [[*MINIWOB, "train.loss=cispo"]]),
    ("train.importance_cap=2", [TRAINED], [[*MINIWOB, "train.importance=ratio"]]),
    ("data.easy_above=0.5", [[*MINIWOB, "data.dynamic_rollouts=true"]], [TRAINED]),
    ("data.min_group_size=3", [[*MINIWOB, "data.dynamic_rollouts=true"]], [TRAINED]),
    ("data.step_margin=1", [[*MINIWOB, "data.dynamic_steps=true"]], [TRAINED]),
    ("data.pool=true", [TRAINED, [*MINIWOB, "store.keep_gib=1"]], [MINIWOB]),
    ("data.pool_from=.", [[*POOLED, TRAIN]], [[*POOLED, "store.keep_gib=1"]]),
    ("data.pool_per_update=1", [[*POOLED, TRAIN]], [TRAINED]),
    ("data.entropy_share=0.8", [TRAINED], [MINIWOB]),
    ("data.drop_no_signal=false", [TRAINED], [MINIWOB]),
    ("eval.repeats=2", [MINIWOB, TRAINED], [[*TRAINED, "eval.episodes=0"]]),
    ("eval.temperature=0", [MINIWOB], [[*TRAINED, "eval.episodes=0"]]),
    ("eval.every=2", [TRAINED], [MINIWOB, [*TRAINED, "eval.episodes=0"]]),
    ("eval.split_seed=1", [[*MINIWOB, "eval.held_out=0.5"]], [TRAINED]),
]


def test_every_condition_has_a_case():
    keys = {".".join(setting.partition("=")[0].split(".")[:2]) for setting, _, _ in CASES}
    assert keys <= set(CONDITIONS)
    assert len(keys) == len(CASES)
    assert set(CONDITIONS) - keys == set()


@pytest.mark.parametrize(("setting", "following", "ignoring"), CASES, ids=[c[0] for c in CASES])
def test_a_setting_is_followed_or_warned_of(tmp_path, setting, following, ignoring):
    key = ".".join(setting.partition("=")[0].split(".")[:2])
    for settings in following:
        assert warnings_of(tmp_path, [*settings, setting]) == []
    for settings in ignoring:
        [warning] = warnings_of(tmp_path, [*settings, setting])
        assert f"config.toml: {key} has no effect, since " in warning


def test_a_setting_that_a_program_changed_counts_too(tmp_path):
    config = dart.load_config(write_config(tmp_path))
    config = replace(config, agent=replace(config.agent, language="Dutch", max_texts=1))
    [warning] = unread_settings(config)
    assert "agent.max_texts and agent.language have no effect, since agent.kind is plain" in warning


@pytest.mark.parametrize("preset", sorted((ROOT / "config").glob("*.toml")), ids=lambda p: p.stem)
def test_a_preset_gives_no_warning(preset, monkeypatch):
    monkeypatch.setenv("OSWORLD_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("OSWORLD_TOKEN", "token")
    assert unread_settings(dart.load_config(preset)) == []


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "try", "eval", "doctor"])
def test_each_command_warns_once_and_goes_on(tmp_path, vllm, capfd, command):
    text = 'agent.language = "Dutch"\neval.episodes = 2\n'
    if command in ("try", "eval"):  # they drop [train], which is no reason for a warning
        text += "train.lora_rank = 4\ndata.entropy_share = 0.5\n"
    assert main([command, str(write_config(tmp_path, vllm, text))]) == 0
    printed = "".join(capfd.readouterr())
    assert printed.count("no effect") == 1
    assert "agent.language has no effect, since agent.kind is plain." in printed
