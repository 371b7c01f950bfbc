"""Scripted screens on a virtual clock, so that every wait is exact."""

import io
from functools import cache

import pytest
import trio
import trio.testing
from PIL import Image, ImageDraw
from support.osworld import write_osworld

import dart
from dart.actors import Fault
from dart.envs._gui.screens import Screen
from dart.envs.osworld import _settling
from dart.envs.osworld._desktop import Desktop
from dart.envs.osworld._guest import Guest
from dart.envs.osworld._settling import Patience, settle
from dart.records import Action, Task

SPLASH, WINDOW, DIALOG = (200, 150, 500, 300), (0, 30, 959, 500), (300, 200, 600, 350)
CURSOR, SPINNER = (100, 100, 100, 110), (100, 100, 112, 112)
RESET, ACTION = Patience.after_reset(60), Patience.after_action(2)


@cache
def screen(*boxes, clock=0):
    image = Image.new("RGB", (960, 540), "white")
    for number, box in enumerate(boxes):
        ImageDraw.Draw(image).rectangle(box, fill=(60 * number, 0, 99))
    ImageDraw.Draw(image).text((900, 524), f"12:00:{clock:02}", fill="black")
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


@pytest.fixture(autouse=True)
def without_threads(monkeypatch):
    async def compare(first, second, pointers=()):
        return first.looks_like(second, pointers)

    monkeypatch.setattr(_settling, "_look_alike", compare)


def watch(shown_at, patience, before=None, pointers=()):
    async def screenshot():
        return shown_at(trio.current_time())

    async def main():
        return await settle(screenshot, patience, before, pointers), trio.current_time()

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_a_splash_screen_and_a_late_dialog_are_waited_for():
    def shown_at(time):
        return screen(*[(), (SPLASH,), (WINDOW,), (WINDOW, DIALOG)][min(int(time / 5), 3)])

    seen, waited = watch(shown_at, RESET)
    assert seen == screen(WINDOW, DIALOG)
    assert 15 + RESET.quiet <= waited <= 16 + RESET.quiet


def test_a_blinking_cursor_and_a_clock_are_no_change():
    def shown_at(time):
        return screen(WINDOW, *[CURSOR] * (int(time * 2) % 2), clock=int(time))

    seen, waited = watch(shown_at, RESET)
    assert (seen, waited) == (shown_at(RESET.quiet), RESET.quiet)


def test_a_spinner_and_a_creeping_bar_are_waited_out_to_the_cap():
    def spinner(time):
        return screen(*[SPINNER] * (int(time * 3) % 2))

    assert watch(spinner, ACTION)[1] == 2
    assert watch(lambda time: screen((10, 99, 10 + int(time * 2), 105)), Patience(20, 5))[1] == 20


def test_an_application_that_has_not_answered_yet_gets_longer():
    def slow(time):
        return screen(WINDOW, *[DIALOG] * (time > (ACTION.quiet + ACTION.unmoved) / 2))

    assert watch(slow, ACTION, before=screen(WINDOW))[0] == screen(WINDOW, DIALOG)
    assert watch(lambda _: screen(WINDOW), ACTION, before=screen(WINDOW))[1] == ACTION.unmoved
    assert watch(lambda _: screen(DIALOG), ACTION, before=screen(WINDOW))[1] == ACTION.quiet


def test_a_pointer_that_moved_is_no_answer_to_a_click():
    old, new = (50, 400, 58, 412), (700, 100, 708, 112)

    def late(time):
        return screen(new, *[DIALOG] * (time > 0.8))

    assert watch(late, ACTION, screen(old), [old[:2], new[:2]])[0] == screen(new, DIALOG)


def test_a_screen_that_was_slow_to_change_has_to_stand_still_for_longer():
    def in_stages(time):
        return screen(*[WINDOW] * (time > 0.4), *[DIALOG] * (time > 1.2))

    assert watch(in_stages, ACTION, before=screen(SPLASH))[0] == screen(WINDOW, DIALOG)


def test_a_damaged_screenshot_is_a_fault():
    with pytest.raises(Fault, match="cannot be decoded"):
        Screen(png := screen()).looks_like(Screen(png[:60] + bytes(40) + png[100:]))


@pytest.mark.parametrize("steps", [15, 60, 150])
def test_a_screen_that_never_stands_still_keeps_to_the_budget(tmp_path, emulator, vllm, steps):
    class Restless(Guest):
        async def _request(self, method, route, timeout, body=None):
            if route == "/execute":
                return b'{"returncode": 0}'
            looks.append(trio.current_time())
            return screen(*[SPLASH, DIALOG][: len(looks) % 3])

    async def grade():
        return 1

    async def play():
        desktop = Desktop(config, Task("a", {"instruction": ""}), Restless(None, "vm", 1), grade)
        for _ in range(steps):
            await desktop.observe()
            await desktop.act(Action("click", 1, 1))
        return await desktop.score("max_steps")

    looks = []
    waits = ["env.settle_after_reset=60", "env.settle_after_action=2", f"rollout.max_steps={steps}"]
    config = dart.load_config(write_osworld(tmp_path, emulator, vllm), waits)
    assert trio.run(play, clock=trio.testing.MockClock(autojump_threshold=0)) == 1
    assert steps < len(looks) <= 200
    assert looks[-1] == pytest.approx(60 + 2 * steps)  # each wait still ran to its limit
