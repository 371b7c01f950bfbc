"""Every view, in Chromium."""

import io
import re
import sqlite3
from contextlib import closing

import pytest
from PIL import Image
from playwright.sync_api import expect
from support import own
from support.fake_env import Hooks
from support.own import ADD, ADD_CALL, HI, ask, own_config
from support.runs import ROOT, game_config
from support.viewing import (
    DRAG,
    MARKUP,
    SPOT,
    centre,
    on_screen,
    open_first,
    viewing,
    viewing_a_held_run,
    write_desktop_run,
)
from support.waiting import wait_for

import dart
from dart.testing import completion

TRAJECTORIES = ROOT.parent / "shared" / "data" / "trajectories"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with viewing(write_desktop_run(tmp_path_factory.mktemp("desktop"))) as url:
        yield url


@pytest.mark.parametrize("size", [(1600, 1000), (700, 800)])
def test_a_marker_sits_on_the_clicked_pixel(page, url, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    open_first(page, url)
    page.locator(".screen img").evaluate("image => image.decode()")
    assert (found := centre(page.locator(".marker"))) == on_screen(page, SPOT)
    page.locator(".marker").evaluate("marker => marker.remove()")
    assert Image.open(io.BytesIO(page.screenshot())).getpixel(found)[:3] == (0, 255, 0)
    page.keyboard.press("ArrowRight")
    assert centre(page.locator(".marker.end")) == on_screen(page, DRAG[1])
    assert centre(page.locator(".marker.point")) == on_screen(page, DRAG[0])


def test_keys_step_and_compare_and_the_address_keeps_both(page, url):
    open_first(page, url)
    page.keyboard.press("End")
    expect(page.locator(".captions")).to_have_text("type “a”")
    page.keyboard.press("c")
    expect(page.locator(".facts .badge")).to_have_text(["success", "failure"])
    page.reload()
    expect(page.locator(".captions")).to_have_text(["type “a”", "type “b”"])


def test_a_step_shows_its_thought_prompt_and_confidence_as_text(page, url):
    open_first(page, url, "result=failure")
    expect(page.locator(".said-here .text")).to_have_text(MARKUP)
    expect(page.locator("h2.instruction small")).to_have_text(MARKUP)
    expect(page.locator(".tokens")).to_have_text("<b><b>")
    page.locator(".tokens span").last.hover()
    expect(page.locator("#tip")).to_have_text("10%, logprob -2.300, token 8")
    page.get_by_text("Exact prompt: 2 messages, 3 tokens").click()
    expect(page.locator(".message.system pre")).to_have_text("You are a helpful assistant.")


def test_the_overview_counts_no_fault_as_a_failure(page, url):
    page.goto(url)
    expect(page.locator(".figure b")).to_contain_text(["25%", "8", "2"])
    expect(page.locator(".verdict")).to_contain_text("the bottleneck")
    expect(page.locator(".tree li", has_text="scheduler")).to_contain_text("finished")


def test_tasks_sort_and_filter(page, url):
    page.goto(f"{url}/tasks")
    expect(page.locator("td.task a")).to_have_text([MARKUP, "one"])
    page.get_by_role("link", name="Faults", exact=True).click()
    expect(page.locator("td.task a")).to_have_text(["one", MARKUP])
    page.get_by_label("Filter tasks").press_sequentially("SCRIPT", delay=50)
    expect(page.locator("tbody td")).to_have_text(
        [f"{MARKUP}Type a.", "train", "0%", "4", "2", "3.0"]
    )
    assert page.url.endswith("sort=faults&q=SCRIPT")


def test_the_filter_follows_the_back_button_and_takes_an_input_method(page, url):
    page.goto(f"{url}/tasks")
    page.get_by_role("link", name="Training").click()
    (box := page.get_by_label("Filter tasks")).fill("script")
    expect(page.locator("td.task a")).to_have_text([MARKUP])
    page.go_back()
    expect(box).to_have_value("")
    box.focus()
    browser = page.context.new_cdp_session(page)
    for text in ("n", "ni"):
        ends = dict.fromkeys(("selectionStart", "selectionEnd"), len(text))
        browser.send("Input.imeSetComposition", {"text": text, **ends})
        page.wait_for_timeout(200)
    browser.send("Input.insertText", {"text": "你"})
    page.wait_for_selector("main[data-drawn$='q=%E4%BD%A0']")
    expect(box).to_have_value("你")


def test_drawing_again_keeps_the_readers_place_and_a_new_view_starts_at_its_top(page, url):
    page.set_viewport_size({"width": 400, "height": 300})
    page.goto(f"{url}/episodes")
    (last := page.locator("td.task a").last).focus()
    page.locator(".scroll").evaluate("table => table.scrollTo(30, 0)")
    page.evaluate("dispatchEvent(new Event('popstate'))")
    expect(last).to_be_focused()
    assert page.locator(".scroll").evaluate("table => table.scrollLeft") == 30
    top = page.evaluate("scrollY")
    assert top > 0
    page.keyboard.press("Enter")
    expect(page.locator(".facts .badge")).to_be_visible()
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(page.locator("td.task a")).to_have_count(10)
    wait_for(lambda: page.evaluate("scrollY") == top)


def test_like_faults_are_grouped_with_their_traceback(page, url):
    page.goto(f"{url}/faults")
    expect(page.locator("h2")).to_have_text(re.compile(r"2.In the environmentfirst .*, last "))
    expect(page.locator(".said")).to_contain_text(MARKUP)
    page.get_by_text("Traceback").click()
    expect(page.locator(".code")).to_contain_text("in on_open")
    page.get_by_text("All, on 1 task").click()
    expect(page.locator("tbody .badge")).to_have_text(["fault"] * 2)


def test_a_training_run_has_curves_and_a_lane_for_each_part(page, tmp_path, vllm, learner):
    settings = "train.groups_per_update=1", "data.drop_no_signal=false", "eval.episodes=4"
    slots = "env.max_concurrent=2", "env.options.seconds=0.05"
    dart.run(game_config(tmp_path, vllm, *settings, *slots))
    with closing(sqlite3.connect(tmp_path / "run" / "dart.db")) as db:
        query = "SELECT 1 FROM dart_episodes WHERE oldest_version = 1 AND reward IS NOT NULL"
        has_played_v1 = db.execute(query).fetchone()  # it depends on how fast the update was
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        expect(page.locator(".dot.tone-eval")).to_have_count(2)
        names = ["Before training", "Evaluation of version 2", "Change, in points"]
        expect(page.locator(".learned .figure span")).to_have_text(names)
        expect(page.locator("tbody td:first-child")).to_have_text(["trained", "evaluation"])
        page.goto(f"{url}/tasks")
        columns = ["v0", "v1", "v2"] if has_played_v1 else ["v0", "v2"]
        expect(page.locator("th.heat")).to_have_text(columns)
        page.get_by_role("link", name="Timeline").click()
        expect(page.locator(".lanes > [title]")).to_have_text(
            ["learner", vllm.url, "environment 1", "environment 2"]
        )
        expect(page.locator(".lane .tone-training")).to_have_count(2)
        expect(page.locator(".lane .tone-loading-weights").first).to_be_visible()
        page.get_by_text("Zoom in").click()
        page.wait_for_selector("main[data-drawn*=span]")
        page.locator(".lane a.tone-booting").last.click()
        expect(page.locator(".observed")).to_contain_text("Type a.")


def test_a_live_run_updates_without_a_reload(page, tmp_path, vllm):
    with viewing_a_held_run(tmp_path, vllm) as (url, release):
        page.goto(url)
        expect(page.locator(".figure")).to_contain_text(["unknown", "8 running"])
        expect(page.locator(".tree li", has_text="scheduler")).to_contain_text("running")
        page.evaluate("window.kept = true")
        release()
        expect(page.locator(".run .badge")).to_have_text("finished")
        expect(page.locator(".figure b")).to_contain_text(["100%", "8"])
        assert page.evaluate("window.kept")
    expect(page.locator("#notes")).to_contain_text("does not answer")


def test_a_tool_agent_shows_as_a_conversation(page, tmp_path, vllm, monkeypatch):
    async def body(client, _):
        called = (await ask(client, tools=[ADD])).choices[0].message
        result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": MARKUP}
        await ask(client, [*HI, called.to_dict(), result], tools=[ADD])
        return 1

    monkeypatch.setattr(own, "body", body)
    vllm.reply = lambda asked: completion("5" if len(asked["messages"]) > 2 else ADD_CALL)
    dart.run(own_config(tmp_path, vllm))
    with viewing(tmp_path / "run") as url:
        open_first(page, url)
        said = page.locator(".card > .message > div > pre:first-child")
        expect(said).to_have_text(["Hi", 'add {"a": 2, "b": 3}', MARKUP, "5"])


def test_reasoning_that_comes_back_apart_is_the_same_turn(page, tmp_path, vllm, monkeypatch):
    async def body(client, _):
        await ask(client)
        await ask(client, [*HI, {"role": "assistant", "content": "5", "reasoning": "Hm."}, *HI])
        return 1

    monkeypatch.setattr(own, "body", body)
    vllm.reply = lambda _: completion("Hm.\n</think>\n\n5")
    dart.run(own_config(tmp_path, vllm))
    with viewing(tmp_path / "run") as url:
        open_first(page, url)
        expect(page.locator("details .message.assistant p.text")).to_have_text("Hm.")
        expect(page.locator(".card > .message .role").first).to_have_text("user")
        expect(page.locator(".card > .message.assistant")).to_have_count(0)


def test_a_run_that_never_began_shows_why(page, tmp_path, vllm):
    vllm.outage = 401, {"error": {"message": "wrong key"}}
    with pytest.raises(dart.RemoteError):
        dart.run(game_config(tmp_path, vllm))
    views = {"": "wrong key", "faults": "wrong key", "timeline": "No episode has begun."}
    views |= {
        "tasks": "No such task",
        "episodes": "no such episode",
        "episode/0": "no such episode",
    }
    with viewing(tmp_path / "run") as url:
        for view, words in views.items():
            page.goto(f"{url}/{view}")
            expect(page.locator("main")).to_contain_text(words)


@pytest.mark.skipif(not TRAJECTORIES.is_dir(), reason="no recorded trajectories")
def test_both_layouts_of_dart_guis_trajectories_open(page):
    with viewing(TRAJECTORIES) as url:
        page.goto(url)
        expect(page.locator(".figure b")).to_have_text(["100%", "2", "0"])
        open_first(page, url, "task=e528b65e-1107-4b8c-8988-490e4fece599")
        expect(page.locator(".steps a")).to_have_count(7)
        expect(page.locator(".screen img")).to_have_js_property("naturalWidth", 1920)
        open_first(page, url, "task=3299584d-8f11-4457-bf4c-ce98f7600250")
        expect(page.locator(".missing")).to_be_visible()
        expect(page.locator(".captions")).to_have_text("click (178, 14)")


def test_a_success_is_what_success_at_says(page, tmp_path, vllm):
    rewards = iter([-1, -5] * 4)
    (hooks := Hooks()).reward = lambda _: next(rewards)
    dart.run(game_config(tmp_path, vllm, "rollout.success_at=-2", hooks=hooks))
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        expect(page.get_by_text("A success is a reward of at least -2")).to_be_visible()
        open_first(page, url, "result=success")
        expect(page.locator(".facts .badge")).to_have_text("success")
        expect(page.locator(".facts").first).to_contain_text("reward -1")
