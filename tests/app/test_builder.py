"""`policy.builder` writes the model's folder before anything loads it."""

import pytest
from support.runs import run_dart, write_config

pytestmark = pytest.mark.slow

BUILDERS = """
def counting(folder):
    with open(__file__ + ".calls", "a") as calls:
        calls.write("x")
    (folder / "config.json").write_text("{}")

def failing(folder):
    (folder / "config.json").write_text("{}")
    raise ValueError("no weights")

def idle(folder):
    pass
"""


@pytest.fixture
def build(tmp_path, vllm):
    (tmp_path / "builders.py").write_text(BUILDERS)
    config = write_config(tmp_path, vllm)

    def build(function, model="./built", command="prepare"):
        flags = f"--set=policy.builder=builders:{function}", f"--set=policy.model={model}"
        return run_dart(command, config, *flags, cwd=tmp_path)

    return build


def test_a_missing_folder_is_built_once(tmp_path, build):
    assert [build("counting").returncode for _ in range(2)] == [0, 0]
    assert (tmp_path / "built" / "config.json").read_text() == "{}"
    assert (tmp_path / "builders.py.calls").read_text() == "x"


@pytest.mark.parametrize(
    ("function", "command", "words"),
    [
        ("failing", "run", "builders.py:9: policy.builder raised ValueError: no weights"),
        ("idle", "doctor", "builders.py:11: policy.builder wrote no config.json"),
    ],
)
def test_a_failed_build_leaves_no_folder(tmp_path, build, function, command, words):
    result = build(function, command=command)
    assert result.returncode == 1
    assert words in result.stdout + result.stderr
    assert not [*tmp_path.glob("built"), *tmp_path.glob(".partial*")]


def test_a_name_that_is_no_path_is_refused(build):
    result = build("counting", model="built", command="try")
    assert result.returncode == 2
    assert 'Write a path, such as "./built"' in result.stderr
