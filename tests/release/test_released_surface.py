"""What the release offers stays. Anything may be added beside it."""

import json
import signal
import subprocess
import sys
import threading

import httpx
import pytest
from release import outputs, projects, stored, surface
from release.internals import command_line
from support.runs import start_dart
from support.viewing import viewing

import dart
from dart.actors import Fault, describe
from dart.testing import error

RELEASED = stored.recorded("surface")


@pytest.fixture
def config_file(tmp_path):
    with projects.forgetting_plugins():
        yield projects.write_project(tmp_path)


def test_public_names_and_signatures_stay():
    assert surface.breaks(RELEASED["names"], surface.describe_names()) == []


def test_commands_and_flags_stay():
    assert surface.breaks(RELEASED["commands"], surface.describe_commands()) == []


def released_function(path, mode="r", *, wait=1): ...
def with_an_option(path, mode="r", extra=None, *, wait=1): ...
def with_a_requirement(path, mode="r", *, wait=1, extra): ...
def with_another_default(path, mode="w", *, wait=1): ...
def with_another_order(path, extra=None, mode="r", *, wait=1): ...
def with_another_name(file, mode="r", *, wait=1): ...
async def made_async(path, mode="r", *, wait=1): ...


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (with_an_option, True),
        (with_a_requirement, False),
        (with_another_default, False),
        (with_another_order, False),
        (with_another_name, False),
        (made_async, False),
    ],
)
def test_only_an_addition_counts_as_compatible(changed, is_compatible):
    released = surface.describe("f", released_function)
    problems = surface.breaks(released, surface.describe("f", changed))
    assert (problems == []) == is_compatible


def test_attributes_that_constructors_set_stay(config_file):
    class Provider(dart.EnvProvider):
        def open(self, task, seed): ...

    config = dart.load_config(config_file, projects.GAME)
    provider = Provider(config)
    assert provider.config is config
    assert provider.slots.statistics().capacity == config.env.max_concurrent
    assert provider.start_timeout == config.env.timeout
    assert callable(provider.log.warning)

    fault = Fault("down", boundary="store", retryable=False)
    assert fault.boundary == "store"
    assert fault.retryable is False
    assert dart.RemoteError(describe(fault)).error["message"] == "down"
    assert dart.ConfigError("one", "two").problems == ("one", "two")


def test_config_keys_keep_their_defaults():
    defaults = {key: surface.default_of(field) for key, field in surface.config_fields().items()}
    released = {key: facts["default"] for key, facts in RELEASED["config"].items()}
    assert {key: defaults.get(key, "<gone>") for key in released} == released
    required = [key for key in defaults if defaults[key] == "<required>"]
    # The others are of sections that a released config does not have.
    assert required == ["policy.model", "judge.model", "judge.url", "teacher.model"]


def test_config_keys_accept_what_they_did():
    fields = surface.config_fields()
    refused = [
        (key, value)
        for key, facts in RELEASED["config"].items()
        for value in facts["accepts"]
        if not surface.accepts(fields[key], value)
    ]
    assert refused == []


def test_a_config_that_spells_out_every_default_loads(tmp_path):
    values = {key: facts["default"] for key, facts in RELEASED["config"].items()}
    values |= {"policy.model": "some-model", "tasks.names": ["click-button"]}
    lines = [f"{key} = {json.dumps(value)}" for key, value in values.items() if value is not None]
    (tmp_path / "config.toml").write_text("\n".join(lines))
    assert dart.load_config(tmp_path / "config.toml").policy.model == "some-model"


@pytest.mark.parametrize("preset", ["calculator", "osworld", "pixels", "quickstart"])
def test_presets_stay(preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command_line("init", preset) == 0
    assert (tmp_path / "config.toml").is_file()


@pytest.mark.slow
def test_the_simulator_keeps_its_command():
    usage = subprocess.check_output([sys.executable, "-m", "dart.sim", "--help"], text=True)
    assert "--seeds" in usage


def test_bad_input_exits_with_2(config_file):
    assert command_line("run", config_file, "--set=no.such=key") == 2
    assert command_line("run", config_file, "--no-such-flag") == 2
    assert command_line("status", config_file.parent) == 2


def test_a_fault_exits_with_1(config_file, vllm):
    vllm.outage = error(500, "down")
    settings = [*projects.GAME, f"policy.urls={vllm.url}", "run.outage_timeout=0.1"]
    assert command_line("run", config_file, *projects.as_flags(settings)) == 1


@pytest.mark.slow
def test_an_interrupted_run_exits_with_130(config_file, vllm):
    asked = threading.Event()

    def never_reply(request):
        asked.set()
        vllm.hang()

    vllm.reply = never_reply
    flags = projects.as_flags([*projects.GAME, f"policy.urls={vllm.url}"])
    with start_dart("run", config_file, *flags, cwd=config_file.parent) as process:
        assert asked.wait(120)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130


@pytest.mark.slow
@pytest.mark.parametrize("source", outputs.SOURCES)
def test_status_export_and_eval_keep_their_fields(source, tmp_path):
    found = outputs.SOURCES[source](tmp_path)
    for command, released in stored.recorded("outputs")[source].items():
        assert set(released) - found[command] == set(), command


def test_the_gateway_keeps_its_routes(config_file, vllm):
    """The agent lists the models, gets one, and makes two chat completions."""
    vllm.reply = projects.call_a_tool
    settings = [*projects.FUNCTION, f"policy.urls={vllm.url}", "rollout.group_size=1"]
    summary = dart.run(dart.load_config(config_file, settings))
    assert summary.episodes.fault == 0
    assert summary.success_rate == 1
    assert len(vllm.requests) == 2 * len(projects.ROWS)


@pytest.mark.slow
def test_the_viewer_keeps_its_routes(tmp_path):
    run = stored.unpack(stored.SCREENSHOT_RUN, tmp_path) / "run"
    [(episode,)] = stored.select(run, "SELECT MIN(episode_id) FROM dart_steps")
    image = min(run.glob("blobs/*/*.png")).stem
    views = ["timeline", "tasks", "episodes", "faults", f"episode/{episode}"]
    expected = {f"/{view}": "text/html" for view in ["", *views]}
    for view in ["overview", *views, f"episode/{episode}/step/1"]:
        expected[f"/api/{view}"] = "application/json"
    expected[f"/image/{image}"] = "image/png"
    with viewing(run) as url, httpx.Client(base_url=url) as client:
        for route, content_type in expected.items():
            response = client.get(route)
            assert response.status_code == 200, route
            assert response.headers["content-type"].startswith(content_type), route
