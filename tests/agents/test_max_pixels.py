"""`policy.max_pixels` bounds what the model sees, whichever agent shows it."""

import base64
import io

import pytest
from PIL import Image
from support import own
from support.fake_env import Game, Hooks
from support.runs import game_config, stored_episodes

import dart
from dart._support.images import plain_png, png_size, resized, shrunk_size
from dart.agents import images_in, shrinking_for
from dart.agents._clicker import Clicker
from dart.records import Action, Element, Message, Observation
from dart.store import RunFolder
from dart.testing import completion

SCREEN = (1920, 1080)
SEEN = (588, 308)
LIMIT = "policy.max_pixels=200000"


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Remembering:
    """Shows the screenshots of its history, and checks that its own point comes back to it."""

    def __init__(self, config):
        pass

    def prompt(self, observation, screenshot, history):
        assert png_size(observation.screenshot) == SEEN
        assert all(step.actions == [Action("click", 294, 77)] for step in history)
        return [Message("user", (*(step.screenshot for step in history), screenshot))]

    def parse(self, reply, observation):
        return [Action("click", 294, 77)]


@dart.Needs(screenshots=True, screen_size=SCREEN)
class Desktop(Game):
    pass


def sent_pngs(request):
    parts = [part for message in request["messages"] for part in message["content"]]
    urls = [part["image_url"]["url"] for part in parts if part.get("image_url")]
    return [base64.b64decode(url.partition(",")[2]) for url in urls]


async def play(tmp_path, vllm, reply, *settings):
    vllm.reply = lambda request: completion(reply)
    hooks = Hooks()
    hooks.screenshot = plain_png(*SCREEN)
    sizes = ["rollout.group_size=1", "tasks.names=one", f"env.kind={__name__}:Desktop"]
    config = game_config(tmp_path, vllm, LIMIT, *sizes, *settings, hooks=hooks)
    await dart.arun(config)
    [episode] = await stored_episodes(config)
    return RunFolder(config.run.dir), episode


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("reply", "settings"),
    [
        ("click 294,77", ["agent.kind=plain"]),
        ("294,77", ["agent.kind=clicker", "agent.click_by=point"]),
        ("", [f"agent.kind={__name__}:Remembering"]),
    ],
    ids=["plain", "clicker", "plug-in"],
)
async def test_a_screenshot_is_shrunk_and_a_click_lands_on_its_pixel(
    tmp_path, vllm, reply, settings
):
    folder, episode = await play(tmp_path, vllm, reply, *settings)
    assert len(episode.steps) == 2
    for step, request in zip(episode.steps, vllm.requests, strict=True):
        assert step.actions == [Action("click", 960, 270)]
        assert png_size(folder.image_path(step.screenshot.sha256).read_bytes()) == SCREEN
        # The learner reads the files that the prompt names.
        files = [folder.image_path(image.sha256).read_bytes() for image in images_in(step.prompt)]
        assert {png_size(file) for file in files} == {SEEN}
        assert set(sent_pngs(request)) == set(files)


@pytest.mark.anyio
async def test_an_agent_that_sets_the_processor_gets_the_whole_screenshot(tmp_path, vllm):
    reply = "Action: click(start_box='(294,77)')"
    _, episode = await play(tmp_path, vllm, reply, "agent.kind=uitars")
    assert png_size(sent_pngs(vllm.requests[0])[0]) == SCREEN
    assert episode.steps[0].actions == [Action("click", 960, 270)]


@pytest.mark.anyio
async def test_an_image_through_the_gateway_is_shrunk(tmp_path, vllm, monkeypatch):
    file = io.BytesIO()
    Image.new("RGB", SCREEN, "red").save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()

    async def body(client, task):
        content = [{"type": "image_url", "image_url": {"url": url}}]
        await own.ask(client, [{"role": "user", "content": content}])
        return 1

    monkeypatch.setattr(own, "body", body)
    config = own.own_config(tmp_path, vllm, LIMIT, "rollout.group_size=1")
    await dart.arun(config)
    [episode] = await stored_episodes(config)
    [image] = images_in(episode.steps[0].prompt)
    [sent] = sent_pngs(vllm.requests[0])
    assert png_size(sent) == SEEN
    assert sent == RunFolder(config.run.dir).image_path(image.sha256).read_bytes()


def test_a_mark_is_found_where_it_was_and_an_element_keeps_its_point():
    screen = Image.new("L", SCREEN)
    screen.paste(255, (1700, 900, 1720, 920))
    screen.save(file := io.BytesIO(), "PNG")
    real = Observation("", elements=(Element("ok", 1919, 1.5),), screenshot=file.getvalue())
    shrinking = shrinking_for(real, 200_000)
    seen = shrinking.observation(real)

    bright = Image.open(io.BytesIO(seen.screenshot)).convert("L").point(lambda v: 255 * (v > 127))
    [drag] = shrinking.to_screen([Action("drag", *bright.getbbox())])
    assert (drag.x, drag.y, drag.to_x, drag.to_y) == pytest.approx((1700, 900, 1720, 920), abs=2)

    clicker = Clicker(dart.Config(policy=dart.config.PolicyConfig(model="m")))
    assert shrinking.to_screen(clicker.parse("ok", seen)) == [Action("click", 1919, 1.5)]


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 2400), (2801, 28), (90_000, 3), (1, 10**6)])
@pytest.mark.parametrize("limit", [78_400, 200_000, 1_003_520])
def test_any_shape_ends_within_the_limit(size, limit):
    width, height = shrunk_size(size, limit)
    assert 0 < width * height <= limit
    if max(size) < 3 * min(size):
        assert resized(width, height, 12_845_056, min_pixels=3136) == (width, height)
