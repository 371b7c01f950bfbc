"""One table knows dart's own agents and environments. Everything else asks what they declare."""

import ast
import subprocess
import sys

import pytest
from msgspec.structs import replace
from support.runs import ROOT

from dart.config import Config, PolicyConfig, built_in_needs
from dart.config._kinds import SHORT_NAMES

MAY_COMPARE = ["config/_kinds.py", "config/_stored_needs.py"]  # the table, and older runs
SECTIONS = ("env", "agent")


def key_of(node):
    """The owner and the key in `owner.key`, `owner["key"]` or `owner.get("key")`."""
    match node:
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(key)):
            return owner, key
        case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(key), *_]):
            return owner, key
        case ast.Name(key):
            return None, key
    return None, None


def is_kind(node, aliases):
    match node:
        case ast.Name() | ast.Attribute() if aliases and ast.unparse(node) in aliases:
            return True
        case ast.Call(ast.Name("kind_of")):
            return True
        case ast.Call(ast.Name("str"), [inner]) | ast.NamedExpr(_, inner):
            return is_kind(inner, aliases)
        case ast.Tuple(items):
            return any(is_kind(item, aliases) for item in items)
    owner, key = key_of(node)
    return key == "kind" and key_of(owner)[1] in SECTIONS


def compared_values(node):
    """What a node compares, matches, looks up, or calls a method of."""
    match node:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.Match(subject) | ast.Subscript(_, subject):
            return [subject]
        case ast.Call(ast.Attribute(_, "get"), [key, *_]):
            return [key]
        case ast.Call(ast.Attribute(owner)):
            return [owner]
    return []


def lines_that_compare_a_kind(source):
    nodes = list(ast.walk(ast.parse(source)))
    aliases = {
        ast.unparse(target)
        for node in nodes
        if isinstance(node, ast.Assign) and is_kind(node.value, ())
        for target in getattr(node.targets[0], "elts", node.targets)
    }
    return [
        node.lineno
        for node in nodes
        if any(is_kind(value, aliases) for value in compared_values(node))
    ]


@pytest.mark.slow
def test_only_the_table_and_the_reader_of_older_runs_compare_a_kind():
    package = ROOT / "dart"
    found = {
        str(path.relative_to(package)): lines
        for path in package.rglob("*.py")
        if (lines := lines_that_compare_a_kind(path.read_text()))
    }
    assert sorted(found) == MAY_COMPARE, found


@pytest.mark.parametrize(
    ("source", "compares"),
    [
        ("config.env.kind == 'osworld'", True),
        ("self._config.agent.kind in ('clicker', 'uitars')", True),
        ("env.kind != 'osworld'", True),
        ("config.agent.kind.startswith('dart.')", True),
        ("settings.get('env', {}).get('kind') == 'none'", True),
        ("NAMES[settings['env']['kind']]", True),
        ("NAMES.get(config.env.kind, 'other')", True),
        ("kind, tasks = config.env.kind, config.tasks\nkind == 'miniwob'", True),
        ("self._name = config.agent.kind\nself._name == 'command'", True),
        ("kind_of(config, 'env') == 'miniwob'", True),
        ("match config.env.kind:\n    case 'miniwob': pass", True),
        ("action.kind == 'click'", False),
        ("print(f'{config.agent.kind} failed')", False),
    ],
)
def test_the_search_finds_each_way_to_compare(source, compares):
    assert bool(lines_that_compare_a_kind(source)) == compares


@pytest.mark.parametrize("kind", sorted(set(SHORT_NAMES["agent"]) - {"chat", "command"}))
def test_each_built_in_agent_declares_its_options(kind):
    assert built_in_needs("agent", kind).options is not None


def test_loading_a_config_imports_no_plugin_and_nothing_slow(tmp_path):
    (tmp_path / "mine.py").write_text("")
    (tmp_path / "config.toml").write_text('policy.model = "m"\ntasks.file = "tasks.json"\n[train]')
    kinds = [f"{role}.kind={kind}" for role, names in SHORT_NAMES.items() for kind in names]
    program = f"""
import contextlib, sys, dart
dart.load_config("config.toml", ["agent.kind=mine:Agent", "env.kind=mine:Provider"])
for kind in {kinds}:
    with contextlib.suppress(dart.ConfigError):
        dart.load_config("config.toml", [kind])
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    slow = {"mine", "httpx", "h11", "structlog", "rich", "sqlalchemy", "PIL", "torch", "numpy"}
    assert "dart.envs.osworld" in loaded.split()
    assert slow.isdisjoint(loaded.split())


PIXELS = {"min_pixels": 78_400, "max_pixels": 200_000}


@pytest.mark.parametrize(
    ("env", "agent", "screenshots", "gateway", "image_settings"),
    [
        ("miniwob", "plain", False, False, {}),
        ("miniwob", "clicker", True, False, {}),
        ("miniwob", "uitars", True, False, PIXELS),
        ("osworld", "plain", True, False, {}),
        ("osworld", "no_such_module:Agent", True, False, {}),
        ("none", "command", False, True, {}),
        ("none", "uitars", True, True, PIXELS),
        ("no_such_module:Provider", "json:no_such_name", False, False, {}),
        ("unknown", "unknown", False, False, {}),
    ],
)
def test_a_config_built_by_hand_answers_by_its_kinds(
    env, agent, screenshots, gateway, image_settings
):
    config = Config(policy=PolicyConfig(model="m", max_pixels=200_000, processor={"a": 1}))
    assert not config.uses_screenshots
    config = replace(
        config, env=replace(config.env, kind=env), agent=replace(config.agent, kind=agent)
    )
    assert config.uses_screenshots is screenshots
    assert config.uses_gateway is gateway
    assert config.image_settings == {"a": 1} | image_settings
