import json
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from support.runs import ROOT

import dart
from dart.config._problems import _installed_from


def test_the_public_names():
    names = """Agent AgentFunction Check Config ConfigError Endpoint EnvProvider Environment Event
        Needs RemoteError Reward Run Summary arun load_config open_run run""".split()  # noqa: SIM905
    assert [getattr(dart, name).__name__ for name in dart.__all__] == names


def test_the_actors_stand_alone():
    loaded = (
        "import sys, dart.actors; print(*{m.split('.')[1] for m in sys.modules if 'dart.' in m})"
    )
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True) == "actors\n"


@pytest.mark.slow
def test_the_wheel_carries_what_is_not_python(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    subprocess.run([sys.executable, "-m", "dart", "init", "quickstart"], cwd=tmp_path, check=True)
    for name in ("py.typed", "_presets/quickstart.toml", "envs/miniwob/page.js"):
        assert (tmp_path / "dart" / name).is_file()
    for name in ("_presets/web/shop.js", "envs/desktop/settings/home.bashrc"):
        assert (tmp_path / "dart" / name).is_file()
    assets = "dart/report/viewer/assets"
    assert all((tmp_path / assets / one.name).is_file() for one in (ROOT / assets).iterdir())
    assert "[train]" in (tmp_path / "config.toml").read_text()


def test_the_install_command_names_the_git_commit_it_came_from(monkeypatch):
    origin = {"url": "file:///src/dart", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    installed = SimpleNamespace(read_text=lambda _: json.dumps(origin))
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: installed)
    assert _installed_from() == "git+file://localhost/src/dart@abc"
