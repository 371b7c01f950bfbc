"""What a user's agent or environment declares, and the options that it is given."""

import json
import sys
import uuid

import anyio
import pytest
from msgspec.structs import replace
from support.own import own_config
from support.runs import stored_episodes, write_config

import dart
from dart.app._parts import load_parts
from dart.cli import main
from dart.config import load_plugins, public_settings, stored_needs
from dart.learn._pool import pool_key
from dart.records import Task
from dart.rollout import eval_fingerprint
from dart.sim._inputs import gather
from dart.store import open_for_reading
from dart.testing import completion

QWEN_IMAGE_TOKEN = 151655
PLUGINS = """
from contextlib import asynccontextmanager

from dart import Needs
from dart.agents import Resizing
from dart.records import Action, Message
from support import own
from support.fake_env import Game


class Typist:
    needs = conflicts = "its own attributes, which dart leaves alone"

    def __init__(self, config):
        self.text = config.agent.options.get("text", "b")

    def prompt(self, observation, screenshot, history):
        return [Message("user", (observation.instruction,))]

    def parse(self, reply, observation):
        return [Action("type", text=self.text)]


@Needs(
    screenshots=True,
    image_settings=lambda config: {"size": config.policy.max_tokens},
    training_reply=str.upper,
    options=["text"],
    defaults={"policy.max_tokens": 7, "rollout.max_steps": 9, "env.token": "${NOT_SET}"},
)
class Declaring(Typist):
    pass


@Needs(screenshots=True, image_settings=Resizing.image_settings)
class Scaling(Typist):
    pass


def conflicts(config):
    if config.env.max_concurrent > 8:
        yield "env.max_concurrent", "is more than there are boards. Lower it."


@Needs(
    conflicts=conflicts,
    screen_size=(560, 280),
    slot_name="board",
    typical_times={"boot": 77},
    reads=["osworld.upstream_rules"],
)
class Board(Game):
    pass


@Needs(task_table=True)
class Table(Game):
    pass


@Needs(defaults={"rollout.passes": "many"})
class BadDefault(Game):
    pass


@Needs(defaults={"run.dir": "elsewhere"})
class ForbiddenDefault(Game):
    pass


async def function(task, endpoint, bonus=0):
    async with own.AsyncOpenAI(**vars(endpoint)) as client:
        await own.ask(client)
    return bonus


@asynccontextmanager
async def set_up(bonus=0):
    async def agent(task, endpoint):
        return await function(task, endpoint, bonus)

    yield agent


@asynccontextmanager
async def demanding_set_up(bonus):
    yield function


async def demanding(task, endpoint, bonus):
    return bonus
"""
COMMAND = """
import json, os, urllib.request

body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(url, body, headers))
print(json.dumps({"reward": json.loads(os.environ["DART_AGENT_OPTIONS"])["bonus"]}))
"""


@pytest.fixture
def load(tmp_path, vllm, monkeypatch):
    """Loads the game's config, beside the module `plugins`."""
    (tmp_path / "plugins.py").write_text(PLUGINS)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield lambda *overrides: dart.load_config(write_config(tmp_path, vllm), overrides)
    sys.modules.pop("plugins", None)


async def stored_settings(config):
    async with open_for_reading(config.run.dir) as reader:
        return await reader.settings()


def test_an_agent_that_declares_nothing_gets_any_option(load):
    config = load("agent.kind=plugins:Typist", "agent.options.text=a", "agent.options.more=1")
    assert not config.uses_screenshots
    assert dart.run(config).success_rate == 1


def test_a_plugins_needs_reach_the_config_and_the_stored_run(load, tmp_path, vllm, capsys):
    config = load("agent.kind=plugins:Declaring", "env.kind=plugins:Board", "agent.options.text=a")
    assert config.uses_screenshots
    assert config.image_settings == {"size": 500}
    dart.run(config)
    assert {request["max_tokens"] for request in vllm.requests} == {7}
    settings = anyio.run(stored_settings, config)
    assert stored_needs(settings).slot_name == "board"

    del sys.modules["plugins"]
    assert main(["export", str(config.run.dir), "--successes", f"--out={tmp_path}/a.jsonl"]) == 0
    assert "Apply the training_reply of plugins:Declaring" in capsys.readouterr().err
    assert "plugins" not in sys.modules


@pytest.mark.parametrize(("tokens", "is_refused"), [(200, False), (199, True)])
def test_a_server_must_resize_the_declared_screen_as_the_agent_does(load, vllm, tokens, is_refused):
    """560 by 280 pixels are 20 by 10 patches."""
    status, body = completion("Hi")
    vllm.probe = status, body | {"prompt_token_ids": [QWEN_IMAGE_TOKEN] * tokens}
    config = load("agent.kind=plugins:Scaling", "env.kind=plugins:Board", "agent.max_images=1")
    if is_refused:
        with pytest.raises(dart.RemoteError, match="implies 200, so clicks would miss"):
            dart.run(config)
    else:
        assert dart.run(config).episodes.scored == 8


def test_a_plugins_defaults_give_way_to_the_user_and_to_a_program(load):
    config = load("agent.kind=plugins:Declaring")

    def completed(config):
        return load_parts(config)[0].config

    assert completed(config).policy.max_tokens == 7
    assert completed(config).rollout.max_steps == 2  # the file sets it
    assert completed(config).env.token == ""
    written_as_darts_default = load("agent.kind=plugins:Declaring", "policy.max_tokens=500")
    assert completed(written_as_darts_default).policy.max_tokens == 500
    changed = replace(config, policy=replace(config.policy, max_tokens=11))
    assert completed(changed).policy.max_tokens == 11


def test_the_plan_assumes_a_plugins_typical_times(load):
    _, inputs = gather(load("env.kind=plugins:Board", "plan.spread=0"), {})
    means = {figure.name: figure.mean for figure in inputs}
    assert means["boot"] == pytest.approx(77)
    assert means["act"] == pytest.approx(0.1)


def test_an_environment_can_take_a_task_table(load, tmp_path):
    (tmp_path / "train.csv").write_text("id,word\nfirst,a\nfirst,a\n")
    (tmp_path / "eval.csv").write_text("id,word\nsecond,b\n")
    files = ["tasks.names=[]", "tasks.file=train.csv", "eval.file=eval.csv"]
    config = load("env.kind=plugins:Table", *files)
    events = []
    dart.run(config, on_event=events.append)
    assert {episode.task_id for episode in anyio.run(stored_episodes, config)} == {"first"}
    assert [event.message[:16] for event in events if event.kind == "table"] == ["Rows that repeat"]


def test_an_environment_that_follows_upstreams_rules_may_have_them(load):
    player, _ = load_parts(load("env.kind=plugins:Board", "osworld.upstream_rules=true"))
    assert player.config.osworld.upstream_rules


DECLARING = "agent.kind=plugins:Declaring"


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["agent.options.text=a"], "agent.options has 'text', which plain does not take."),
        ([DECLARING, "agent.options.txt=a"], "plugins:Declaring does not take. Did you mean text?"),
        ([DECLARING, "env.observe=text"], "since plugins:Declaring needs screenshots"),
        ([DECLARING, "policy.processor.size=3"], "sets size, which plugins:Declaring sets itself"),
        (["agent.kind=uitars", "policy.processor.max_pixels=3"], "Use policy.max_pixels."),
        ([DECLARING, 'agent.command=["sh"]'], 'agent.command needs kind = "command"'),
        (['agent.command=["sh"]'], 'agent.command needs kind = "command"'),
        (["agent.kind=command", 'agent.command=["sh"]'], "command plays without one"),
        (["env.kind=none"], 'can be "none" only for your own agent'),
        (["agent.reward=plugins:function"], "agent.reward is only for your own agent"),
        (["tasks.generator=plugins:function"], "tasks.generator is only for your own agent"),
        (["osworld.upstream_rules=true"], 'upstream_rules needs env.kind = "osworld"'),
        (["env.kind=plugins:Board", "env.max_concurrent=9"], "toml: env.max_concurrent is more"),
        (["env.kind=plugins:Table"], "tasks.names cannot serve plugins:Table"),
        (["env.kind=plugins:ForbiddenDefault"], "default for run.dir is not one that it can have"),
        (["env.kind=plugins:BadDefault"], "default for rollout.passes must be a whole number"),
    ],
)
def test_a_setting_that_conflicts_with_a_declaration_is_refused(load, overrides, complaint):
    with pytest.raises(dart.ConfigError) as caught:
        dart.run(load(*overrides))
    assert complaint in str(caught.value)


def test_options_that_a_program_gives_a_built_in_agent_are_refused(load):
    config = load()
    with pytest.raises(dart.ConfigError, match="which plain does not take"):
        dart.run(replace(config, agent=replace(config.agent, options={"text": "a"})))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"extras": ["browsr"]}, "extras cannot hold 'browsr'. Did you mean browser?"),
        ({"options": "text"}, "options must be a list of names"),
        ({"image_settings": {"size": 1}}, "image_settings must be a function"),
        ({"screen_size": (0, 1)}, "screen_size must be a width and a height"),
        ({"typical_times": {"boots": 1}}, "Did you mean boot?"),
        ({"typical_times": {"boot": "slow"}}, "typical_times must hold seconds"),
        ({"defaults": ["a"]}, "defaults must be a dict"),
    ],
)
def test_a_bad_declaration_names_its_line(fields, complaint):
    with pytest.raises(dart.ConfigError, match=r"test_plugins\.py:\d+: Needs\.") as caught:
        dart.Needs(**fields)
    assert complaint in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plugins:function", "plugins:set_up", "command"])
def test_an_agent_that_plays_alone_gets_its_options(load, tmp_path, vllm, kind):
    vllm.reply = lambda _: completion("Hello")
    script = COMMAND if kind == "command" else None
    settings = [f"agent.kind={kind}", "agent.options.bonus=0.25", "rollout.group_size=1"]
    config = own_config(tmp_path, vllm, *settings, script=script)
    dart.run(config)
    assert [episode.reward for episode in anyio.run(stored_episodes, config)] == [0.25]


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["agent.kind=plugins:function", "agent.options.bonsu=1"], "has 'bonsu', which plugins"),
        (["agent.kind=plugins:set_up", "agent.options.bonsu=1"], "has 'bonsu', which plugins"),
        (["agent.kind=plugins:function", "agent.options.task=1"], "multiple values for"),
        (["agent.kind=plugins:demanding_set_up"], "missing a required argument: 'bonus'"),
        (["agent.kind=plugins:demanding"], "missing a required argument: 'bonus'"),
    ],
)
def test_options_that_do_not_fit_a_function_are_refused(load, tmp_path, vllm, overrides, complaint):
    with pytest.raises(dart.ConfigError, match=complaint):
        dart.run(own_config(tmp_path, vllm, *overrides))


def test_options_change_both_fingerprints_whatever_their_order(load):
    def fingerprints(*options):
        settings = [f"agent.options.{option}" for option in options]
        config = load("agent.kind=plugins:Typist", *settings)
        return eval_fingerprint(config, [Task("one")]), pool_key(config, "episode")

    assert fingerprints("a=1", "b=2") == fingerprints("b=2", "a=1")
    different = [*fingerprints(), *fingerprints("a=1"), *fingerprints("a=2")]
    assert len(set(different)) == 6


def test_a_model_family_and_its_file_change_the_evaluation_fingerprint(load, tmp_path):
    def fingerprint(*overrides):
        return eval_fingerprint(load(*overrides), [Task("one")])

    found = [fingerprint(), fingerprint("policy.family=family:One")]
    found.append(fingerprint("policy.family=family:Other"))
    for text in ("first = 1", "second = 2"):
        (tmp_path / "family.py").write_text(text)
        found.append(fingerprint("policy.family=family:One"))
    assert len(set(found)) == 5


def test_options_are_not_stored(load):
    options = ["agent.options.key=s3cret", "env.options.key=s3cret", "train.options.key=s3cret"]
    config = load("agent.kind=plugins:Typist", *options, "train.loss=plugins:loss")
    assert "s3cret" not in json.dumps(public_settings(config))


@pytest.mark.parametrize(
    ("env", "agent", "expected"),
    [
        ("osworld", "uitars", (False, "VM", True)),
        ("miniwob", "plain", (False, "tab", False)),
        ("none", "command", (True, "agent", False)),
        ("plugins:Board", "plugins:Declaring", (False, "environment", False)),
    ],
)
def test_a_run_without_stored_needs_is_read_by_its_kinds(load, env, agent, expected):
    needs = stored_needs({"env": {"kind": env}, "agent": {"kind": agent}})
    assert (needs.uses_gateway, needs.slot_name, needs.rewrites_replies) == expected
    assert "plugins" not in sys.modules


DECLARATIONS = """\
from functools import partial
from dart import EnvProvider, Needs

@Needs({})
class Env(EnvProvider):
    def open(self, task, seed):
        raise NotImplementedError

wrapped = partial(Env)
"""


def load_declared(folder, fields, name="Env"):
    module = f"declared_{uuid.uuid4().hex}"
    (folder / f"{module}.py").write_text(DECLARATIONS.format(fields))
    config = 'policy.model = "m"\ntasks.names = ["one"]\n' + f'env.kind = "{module}:{name}"'
    (folder / "declared.toml").write_text(config)
    return load_plugins(dart.load_config(folder / "declared.toml"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("conflicts=lambda _: ['env.urls is missing']", "conflicts gave 'env.urls .* give pairs"),
        ("conflicts=lambda config: config.envs", "conflicts raised AttributeError"),
        ("image_settings=lambda _: None", "image_settings gave None. It must give a dict"),
        ("image_settings=lambda _: 1 / 0", "image_settings raised ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_declared_function_names_its_line(tmp_path, fields, message):
    with pytest.raises(dart.ConfigError, match=rf"declared_\w+.py:4: Needs.{message}"):
        load_declared(tmp_path, fields)


def test_a_partial_keeps_the_needs_of_its_class(tmp_path):
    config = load_declared(tmp_path, "defaults={'rollout.max_steps': 3}", "wrapped")
    assert config.rollout.max_steps == 3
