"""`dart view` as a process, and runs that give it something to show."""

import io
import re
from contextlib import contextmanager

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import dart
from dart.testing import FakeVllm, completion
from support.fake_env import Hooks
from support.runs import game_config, start_dart, write_config
from support.waiting import wait_for

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
SCREEN, SPOT, DRAG = (1120, 672), (901, 130), ((100, 600), (500, 300))


@contextmanager
def viewing(folder, *more):
    with start_dart("view", folder, *more, "--port", 0, cwd=folder.parent) as process:
        found = re.search(r"http://\S+", process.stdout.readline())
        assert found, process.stderr.read()
        yield found[0]


@contextmanager
def viewing_a_held_run(folder, vllm):
    """Its eight episodes wait for the model. Gives the address, and the call that lets them end."""
    allowed = []
    vllm.reply = lambda _: wait_for(lambda: allowed) and completion("type a")
    with start_dart("run", write_config(folder, vllm), cwd=folder):
        wait_for(lambda: len(vllm.requests) == 8)
        with viewing(folder / "run") as url:
            yield url, lambda: allowed.append(True)


def open_first(page, url, query="task=one&result=success"):
    page.goto(f"{url}/episodes?{query}")
    page.locator("td.task a").first.click()
    expect(page.locator(".facts .badge")).to_be_visible()


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def on_screen(page, point, screen=SCREEN):
    """Where a point of the screenshot is on the page."""
    box = page.locator(".screen img").bounding_box()
    x, y = point[0] / screen[0], point[1] / screen[1]
    return pytest.approx((box["x"] + x * box["width"], box["y"] + y * box["height"]), abs=0.5)


def screen_with_a_spot(size=SCREEN):
    image, (x, y) = Image.new("RGB", size, "white"), SPOT
    ImageDraw.Draw(image).rectangle([x - 3, y - 3, x + 3, y + 3], "lime")
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class _Flaky(Hooks):
    async def on_open(self, task, seed):
        if task.id == MARKUP and (tries := [name for name, _ in self.opened].count(MARKUP)) < 3:
            raise ConnectionResetError(f"VM {tries}a7f reset {MARKUP}")


def write_desktop_run(folder):
    """Click, drag and type, in two groups of four. Two of "one" win, and MARKUP has two faults."""
    typed = iter("abab" + "bbbb")

    def reply(request):
        step = sum(message["role"] == "assistant" for message in request["messages"])
        if step == 2:
            return completion(f"Thought: Last.\nAction: type(content='{next(typed)}')")
        drag = "drag(start_box='({},{})', end_box='({},{})')".format(*DRAG[0], *DRAG[1])
        action = drag if step else "click(start_box='({},{})')".format(*SPOT)
        spelled = [{"token": "", "logprob": -n, "bytes": [*b"<b>"]} for n in (0, 2.3)]
        return completion(f"Thought: {MARKUP}\nAction: {action}", logprobs={"content": spelled})

    (hooks := _Flaky()).screenshot = screen_with_a_spot()
    settings = "agent.kind=uitars", "rollout.max_steps=3", "env.max_concurrent=1"
    with FakeVllm() as server:
        server.reply = reply
        for names in ('["one"]', f'["one", "{MARKUP}"]'):
            dart.run(game_config(folder, server, *settings, f"tasks.names={names}", hooks=hooks))
    return folder / "run"
