"""Patterns in the names of MiniWoB++'s tasks."""

import json

import pytest

import dart
from dart.envs.miniwob._find import find_tasks
from dart.tasks import split_tasks

PAGES = ["click-a", "click-b", "drag", "odd1", "odd[1]", "own/form"]


@pytest.fixture
def load(tmp_path):
    for name in PAGES:
        page = tmp_path / "pages" / f"{name}.html"
        page.parent.mkdir(exist_ok=True)
        page.touch()

    def load(text):
        path = tmp_path / "config.toml"
        path.write_text(f'policy.model = "m"\nenv.kind = "miniwob"\ntasks.root = "pages"\n{text}')
        return dart.load_config(path)

    return load


def ids(tasks):
    return [task.id for task in tasks]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["*"], PAGES),
        (["drag", "click-*"], ["drag", "click-a", "click-b"]),
        (["click-b", "click-?", "*-a"], ["click-b", "click-a"]),
        (["odd[1]"], ["odd[1]"]),
    ],
)
def test_a_pattern_stands_for_the_pages_that_it_matches(load, names, expected):
    assert ids(find_tasks(load(f"tasks.names = {json.dumps(names)}"))) == expected


def test_a_pattern_that_matches_nothing_is_refused(load):
    with pytest.raises(dart.ConfigError, match=r"names: 'clik-\*' matches no task. Did you mean"):
        find_tasks(load('tasks.names = ["drag", "clik-*"]'))


def test_task_lists_take_patterns_too(load, tmp_path):
    (tmp_path / "train.json").write_text('["click-*"]')
    (tmp_path / "eval.json").write_text('{"own": ["*"]}')
    config = load('tasks.file = "train.json"\neval.file = "eval.json"')
    split = split_tasks(config, find_tasks(config))
    assert (ids(split.train), ids(split.eval)) == (["click-a", "click-b"], ["own/form"])


@pytest.mark.parametrize(("name", "count", "set_aside"), [("*", 130, 1), ("hover-shape", 1, 0)])
def test_a_pattern_sets_aside_the_page_without_a_reward(tmp_path, name, count, set_aside):
    path = tmp_path / "config.toml"
    path.write_text(f'policy.model = "m"\nenv.kind = "miniwob"\ntasks.names = ["{name}"]')
    tasks = find_tasks(dart.load_config(path))
    assert len(tasks) == count
    assert [task.id for task in tasks if task.unsupported] == ["hover-shape"] * set_aside
