"""What the viewer could get wrong about a run, each in Chromium."""

import io
import json
import time
from itertools import count

import pytest
from PIL import Image
from playwright.sync_api import expect
from support import own
from support.fake_env import Hooks
from support.osworld import replying, write_osworld
from support.own import ADD, ask, own_config
from support.runs import game_config, run_dart, start_dart, write_config
from support.viewing import (
    SPOT,
    centre,
    on_screen,
    open_first,
    screen_with_a_spot,
    viewing,
    viewing_a_held_run,
)
from support.waiting import wait_for

import dart
from dart.testing import FakeGuest, completion, error

FULL_HD = 1920, 1080


def cells(page):
    return page.locator("tbody tr").first.locator("td")


def test_partial_rewards_show_as_their_mean_and_components(page, tmp_path, vllm, learner):
    """Version 0 earns 0.37 and later ones 0.62, so that nothing ever counts as a success."""
    vllm.reply = lambda asked: completion("type a" if "dart" in asked["model"] else "type b")
    (hooks := Hooks()).reward = lambda typed: (
        {"reward": 0.62, "format": 1} if typed == "a" else {"reward": 0.37, "format": 0.5}
    )
    settings = "train.groups_per_update=1", "data.drop_no_signal=false", "eval.episodes=4"
    dart.run(game_config(tmp_path, vllm, *settings, "train.max_updates=1", hooks=hooks))
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        expect(page.locator(".learned .figure b")).to_have_text(["0.37", "0.62", "+0.25"])
        titles = page.locator(".card h2").all_text_contents()
        assert titles[0].startswith("Mean reward")
        assert not any(title.startswith("Success") for title in titles)
        assert "Success" not in page.locator(".figure span").all_text_contents()
        expect(page.locator(".components h3")).to_contain_text("format")
        page.locator(".components .dot.tone-eval").last.hover()
        expect(page.locator("#tip")).to_have_text("version 1: 1, 4 episodes")
        page.goto(f"{url}/tasks?split=eval")
        heads = ["Task ↑", "Split", "Mean reward", "format", "v0", "v1", "Change"]
        expect(page.locator("th")).to_contain_text(heads)
        expect(cells(page)).to_contain_text(["0.495", "0.75", "0.37", "0.62", "+0.25"])


def test_an_outage_shows_as_a_pause_with_its_start_and_cause(page, tmp_path, vllm):
    def fail_once(_):
        vllm.outage = error(503, "out of memory")
        vllm.reply = lambda _: completion("type a")
        return vllm.outage

    vllm.reply = fail_once
    began = time.time()
    with start_dart("run", write_config(tmp_path, vllm, "env.max_concurrent = 1"), cwd=tmp_path):
        wait_for(lambda: vllm.outage)
        with viewing(tmp_path / "run") as url:
            page.goto(f"{url}/tasks")
            expect(page.locator(".run .badge")).to_have_text("paused")
            note = page.locator("#notes").text_content()
            assert "the policy is down" in note and "out of memory" in note
            since = time.mktime(time.strptime(note[13:32], "%Y-%m-%d %H:%M:%S"))
            assert began - 1 <= since <= time.time()
            vllm.outage = None
            expect(page.locator(".run .badge")).to_have_text("finished")
            expect(page.locator("#notes")).to_be_empty()
            page.goto(f"{url}/faults")
            expect(page.locator("h2").first).to_contain_text("1×Outages")
            # The call was tried four times, and the last failure ended the attempt.
            expect(page.locator("h2").nth(1)).to_contain_text("4×In the policy3 retried, and 1")


def test_a_selection_holds_updates_and_says_so(page, tmp_path, vllm):
    with viewing_a_held_run(tmp_path, vllm) as (url, release):
        page.goto(url)
        expect(page.locator("#held")).to_be_hidden()
        page.locator(".verdict b").select_text()
        release()
        expect(page.locator("#held")).to_have_text("Updates are held while text is selected.")
        expect(page.locator("#held")).to_be_visible()
        assert "cannot tell" in page.evaluate("String(getSelection())")
        page.evaluate("getSelection().removeAllRanges()")
        expect(page.locator(".run .badge")).to_have_text("finished")
        expect(page.locator("#held")).to_be_hidden()


def test_every_failed_boot_is_counted(page, tmp_path, vllm, emulator):
    start = emulator.start
    starts = count()
    failure = 500, {"message": "no KVM", "code": 500}
    emulator.start = lambda token: failure if next(starts) < 11 else start(token)
    vllm.reply = replying("call_user()")
    config = write_osworld(tmp_path, emulator, vllm)
    summary = dart.run(dart.load_config(config, ["env.max_concurrent=1"]))
    assert summary.episodes.fault == 1
    with viewing(tmp_path / "run") as url:
        page.goto(url)
        expect(page.locator(".figure", has_text="Faults")).to_contain_text("10 more retried")
        page.get_by_role("link", name="Faults 11").click()
        expect(page.locator("h2", has_text="In the environment")).to_contain_text("11×")
        expect(page.locator("p.task")).to_contain_text("Do the impossible.")


@pytest.mark.parametrize("takes_tools", [False, True])
def test_the_exact_prompt_is_what_the_server_got(page, tmp_path, vllm, monkeypatch, takes_tools):
    async def body(client, _):
        await ask(client, tools=[ADD])
        return 1

    answer = vllm.answer

    def with_a_template_for_tools(path, asked):
        status, reply = answer(path, asked)
        return status, reply | ({"prompt_token_ids": [1] * 9} if asked.get("tools") else {})

    if takes_tools:
        vllm.answer = with_a_template_for_tools
    monkeypatch.setattr(own, "body", body)
    dart.run(own_config(tmp_path, vllm))
    sent = [
        said if isinstance(said := message["content"], str) else said[0]["text"]
        for message in vllm.requests[0]["messages"]
    ]
    assert ("To call one, reply with" in sent[0]) != takes_tools
    with viewing(tmp_path / "run") as url:
        open_first(page, url)
        page.get_by_text("Exact prompt").click()
        assert page.locator("details .message pre").all_text_contents() == sent
        who = "The server's chat template wrote" if takes_tools else "dart rewrote the prompt"
        expect(page.get_by_text(who)).to_be_visible()


def test_tasks_keep_the_evaluations_from_before_an_edit_apart(page, tmp_path, vllm, learner):
    settings = "train.max_updates=1", "eval.episodes=4", "data.drop_no_signal=false"
    for typed, edit in (("a", []), ("b", ["eval.temperature=0.5"])):
        vllm.reply = lambda _, typed=typed: completion(f"type {typed}")
        summary = dart.run(game_config(tmp_path, vllm, *settings, *edit))
    assert [one.success_rate for one in summary.evals] == [0, 0]
    with viewing(tmp_path / "run") as url:
        page.goto(f"{url}/tasks?split=eval")
        expect(cells(page)).to_contain_text(["eval", "0%", "0%", "0%", "0", "4"])
        expect(page.get_by_text("8 attempts from before a change")).to_be_visible()


def test_faults_that_differ_in_a_number_that_is_no_status_have_one_cause(page, tmp_path, vllm):
    messages = ["no button at (404, 7)", "no button at (503, 7)", "HTTP 404", "HTTP 503"]

    class Failing(Hooks):
        async def on_open(self, task, seed):
            if messages:
                raise OSError(messages.pop())

    dart.run(game_config(tmp_path, vllm, hooks=Failing()))
    with viewing(tmp_path / "run") as url:
        page.goto(f"{url}/faults")
        expect(page.locator("h2 .badge")).to_have_text(["2×", "1×", "1×"])
        expect(page.locator(".said").first).to_contain_text("no button")


@pytest.mark.parametrize(
    ("agent", "reply", "note"),
    [
        ("uitars", "Action: click(start_box='(5000,0)')", ", clamped from (4969, 0)"),
        ("pyautogui", "```python\npyautogui.click(5000, 0)\n```", "clamped: the model named"),
    ],
)
def test_a_click_off_the_screen_is_drawn_where_the_vm_got_it(
    page, tmp_path, vllm, emulator, agent, reply, note
):
    sent = []

    class Guest(FakeGuest):
        def answer(self, request):
            sent.append(request.body.decode())
            return super().answer(request)

    emulator.guest = Guest
    vllm.reply = lambda _: completion(reply)
    settings = [f"agent.kind={agent}", "rollout.max_steps=1", "rollout.group_size=1"]
    dart.run(dart.load_config(write_osworld(tmp_path, emulator, vllm), settings))
    assert "(1919, 0" in "".join(sent)
    with viewing(tmp_path / "run") as url:
        open_first(page, url, "")
        expect(page.locator(".captions")).to_contain_text(f"click (1919, 0){note}")
        assert centre(page.locator(".marker")) == on_screen(page, (1919, 0), FULL_HD)


@pytest.fixture
def small_pixels_run(tmp_path, vllm):
    """The model sees the 1080p screen as 924 by 504, and clicks the spot."""
    (hooks := Hooks()).screenshot = screen_with_a_spot(FULL_HD)
    vllm.reply = replying("click(start_box='(433.6,60.67)')")
    settings = "agent.kind=uitars", "policy.max_pixels=500000", "tasks.names=one"
    dart.run(game_config(tmp_path, vllm, *settings, "rollout.group_size=1", hooks=hooks))
    return tmp_path / "run"


def test_an_export_with_another_max_pixels_has_its_click_in_place(page, small_pixels_run):
    out = small_pixels_run.parent / "out"
    run_dart("export", small_pixels_run, "--format", "dart-gui", "--out", out, cwd=out.parent)
    with viewing(out) as url:
        open_first(page, url, "")
        assert centre(page.locator(".marker")) == on_screen(page, SPOT, FULL_HD)
        expect(page.get_by_text("Points are placed for")).to_have_count(0)
    [file] = out.glob("*/task_config.json")  # as DART-GUI itself writes it
    task = {key: value for key, value in json.loads(file.read_text()).items() if "dart" not in key}
    file.write_text(json.dumps(task))
    with viewing(out, "--max-pixels", 500_000) as url:
        open_first(page, url, "")
        assert centre(page.locator(".marker")) == on_screen(page, SPOT, FULL_HD)
        expect(page.get_by_text("Points are placed for a max_pixels of 500,000")).to_be_visible()


def test_a_1080p_screenshot_zooms_to_its_own_pixels(page, small_pixels_run):
    def width():
        return page.locator(".screen img").bounding_box()["width"]

    with viewing(small_pixels_run) as url:
        open_first(page, url, "")
        assert width() < 1000
        page.locator(".marker").click()
        assert width() == 1920
        expect(page.locator(".marker")).to_be_in_viewport()
        page.get_by_text("200%").click()
        page.reload()
        page.locator(".screen img").evaluate("image => image.decode()")
        assert width() == 3840
        spot = centre(page.locator(".marker"))
        page.locator(".marker").evaluate("marker => marker.remove()")
        assert Image.open(io.BytesIO(page.screenshot())).getpixel(spot)[:3] == (0, 255, 0)
        page.keyboard.press("z")
        assert width() < 1000


def test_lists_show_instructions_and_a_slash_gives_the_page(page, tmp_path, vllm, monkeypatch):
    async def body(client, _):
        await ask(client)
        return 1

    monkeypatch.setattr(own, "body", body)
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add 2 and 3."}]
    rows = [{"id": "a", "prompt": chat}, {"id": "b", "question": "Why?"}, {"id": "c", "x": 7}]
    dart.run(own_config(tmp_path, vllm, "rollout.group_size=1", rows=rows))
    asked = ["Add 2 and 3.", "Why?", '{"x":7}']
    with viewing(tmp_path / "run") as url:
        assert page.goto(f"{url}/tasks/?sort=task").status == 200
        expect(page.locator(".asks")).to_have_text(asked)
        assert page.url == f"{url}/tasks?sort=task"
        page.get_by_label("Filter tasks").fill("why")
        expect(page.locator("td.task a")).to_have_text(["b"])
        page.goto(f"{url}/episodes//")
        expect(page.locator(".asks")).to_have_count(3)
        assert sorted(page.locator(".asks").all_text_contents()) == asked
        assert page.goto(f"{url}/task").status == 404
        expect(page.locator("main")).to_have_text("There is no such view.")
