"""Several runs in one viewer, in Chromium."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect
from support.fake_env import Hooks
from support.runs import game_config
from support.viewing import MARKUP, viewing

import dart
from dart.testing import FakeLearner, FakeVllm, completion

TRAINS = "train.groups_per_update=1", "train.max_updates=2", "data.drop_no_signal=false"


class _Solves(Hooks):
    """Only some tasks can be won. Episodes run one at a time."""

    def __init__(self, tasks):
        super().__init__()
        self._tasks = tasks

    def reward(self, typed):
        return float(typed == "a" and self.opened[-1][0] in self._tasks)


def write_run(folder, name, solves, *settings):
    """Version 0 wins nothing, and later ones win the tasks `solves`."""
    names = f'tasks.names=["one", "{MARKUP}"]'
    own = [f"run.dir=runs/{name}", names, "eval.episodes=20", "env.max_concurrent=1", *settings]
    with FakeVllm() as server, FakeLearner():
        server.reply = lambda asked: completion("type a" if "dart" in asked["model"] else "type b")
        dart.run(game_config(folder, server, *TRAINS, *own, hooks=_Solves(solves)))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    write_run(folder, "base", ["one"])
    write_run(folder, "lr/high", ["one", MARKUP], "train.learning_rate=0.5")
    write_run(folder, "short", [], "rollout.max_steps=1", "env.options.seconds=0")
    return folder / "runs"


@pytest.fixture(scope="module")
def url(runs):
    with viewing(runs) as url:
        yield url


def test_a_folder_of_runs_opens_on_their_paired_differences(page, url):
    page.goto(url)
    rows = page.locator(".card").first.locator("tbody tr")
    expect(rows.nth(0).locator("td")).to_contain_text(["base", "0% v0", "50% v2", "baseline"])
    # Ten of 20 pairs gain 1. With one gain and one loss added, t gives 0.455 ± 0.264.
    expect(rows.nth(1).locator("td")).to_contain_text(["lr/high", "100% v2", "+50 +19 to +72"])
    expect(rows.nth(2).locator("td").last).to_have_text("−50 −72 to −19 *")
    expect(page.locator(".paired tbody td.task a")).to_have_text([MARKUP, "one"])
    expect(page.locator(".paired tbody b")).to_have_text(["+100", "0"])
    expect(page.locator(".paired .asks")).to_have_text(["Type a."] * 2)
    expect(page.locator(".warning")).to_have_count(0)


def test_evaluations_under_other_conditions_come_with_a_warning(page, url):
    page.goto(url)
    page.locator(".picker").last.get_by_text("short").click()
    expect(page.locator(".warning")).to_contain_text("not that of the weights alone")
    page.locator(".picker").first.get_by_text("v0").click()
    expect(page.locator(".paired .figure b")).to_have_text(["0%", "0%", "0", "0"])


def test_only_the_settings_that_differ_are_listed(page, url):
    page.goto(url)
    rows = page.locator(".settings tbody tr")
    names = ["env.options (a hash)", "policy.urls", "rollout.max_steps", "train.learning_rate"]
    expect(rows.locator("td:first-child")).to_have_text(names)
    expect(rows.nth(2).locator("td")).to_have_text(["rollout.max_steps", "2", "2", "1"])


def test_curves_overlay_by_version_episodes_and_time(page, url):
    page.goto(url)
    dots = page.locator(".overlaid > div").last.locator(".dot")
    for axis, place in {"version": "version 2", "episodes": "episodes 8", "time": r"s"}.items():
        page.get_by_text(f"By {axis}").click()
        expect(dots).to_have_count(6)
        assert f"{place}: 100%" in dots.nth(3).get_attribute("data-tip")
        assert dots.nth(3).get_attribute("data-tip").startswith("lr/high")


def test_each_run_keeps_its_own_views(page, url):
    page.goto(url)
    page.get_by_role("link", name="lr/high").first.click()
    expect(page.locator(".learned .figure b")).to_have_text(["0%", "100%", "+100"])
    page.get_by_role("link", name="Episodes").click()
    page.locator("td.task a").first.click()
    expect(page.locator(".facts .badge")).to_have_text("success")
    page.get_by_label("Run").select_option("short")
    page.get_by_role("link", name="Successes").click()
    expect(page.locator("main")).to_contain_text("There is no such episode.")
    assert page.url == f"{url}/run/short/episodes?result=success"


def test_a_single_run_compares_its_first_evaluation_with_its_last(page, runs):
    with viewing(runs / "base") as url:
        page.goto(url)
        page.get_by_role("link", name="Compare").click()
        expect(page.locator(".paired .figure b")).to_contain_text(["0%", "50%", "+50"])


def test_a_later_run_joins_and_a_damaged_one_hides_no_other(page, runs, tmp_path):
    shutil.copytree(runs / "base", tmp_path / "first")
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "run.json").write_text("{")
    with viewing(tmp_path, runs / "short") as url:
        page.goto(url)
        expect(page.locator("#notes")).to_contain_text("cannot be read as a dart run")
        (tmp_path / "later").symlink_to(runs / "lr" / "high")
        expect(page.locator("select option")).to_contain_text(["first", "short", "later"])
        (tmp_path / "first").rename(tmp_path / "moved")
        expect(page.locator("select option")).to_have_count(4)
        expect(page.locator("select option")).to_contain_text(["short", "later", "moved"])


def test_a_pair_counts_only_what_both_scored_and_a_missing_section_is_one_row(
    page, runs, tmp_path, vllm
):
    for name in ("a", "b"):
        shutil.copytree(runs / "base", tmp_path / "runs" / name)
    with closing(sqlite3.connect(tmp_path / "runs" / "b" / "dart.db")) as db, db:
        db.execute(
            "UPDATE dart_episodes SET outcome = 'fault', reward = NULL WHERE task_id != 'one'"
        )
    dart.run(game_config(tmp_path, vllm, "run.dir=runs/collected"))
    with viewing(tmp_path / "runs") as url:
        page.goto(url)
        expect(page.locator(".paired .figure b")).to_have_text(["100%", "100%", "0", "0"])
        expect(page.locator(".warning")).to_have_text(
            "Only 10 of 20 instances were scored in both."
        )
        keys = page.locator(".settings td.name").all_text_contents()
        assert [key for key in keys if "train" in key] == ["[train]"]
