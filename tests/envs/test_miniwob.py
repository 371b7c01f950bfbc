"""Real pages in real Chromium."""

import io
import re
from contextlib import suppress

import anyio
import psutil
import pytest
from PIL import Image
from support.runs import game_config

import dart
from dart.actors import describe
from dart.envs import create_provider
from dart.envs.miniwob._find import find_tasks
from dart.records import Action
from dart.testing import completion

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
TASKS = "click-button,click-option,enter-text,drag-box,click-scroll-list,click-dialog,click-tab"
COUNTING_PAGE = """
<script src="CORE/core.js"></script>
<script>
  let episodes = 0;
  var genProblem = () => (query.textContent = ++episodes);
  window.onload = () => core.startEpisode();
</script>
<div id="wrap"><div id="query"></div></div>
"""


@pytest.fixture(scope="module")
def anyio_backend():
    return "trio"  # Playwright needs asyncio, so this is the hard case


def config(folder, server=None, *overrides):
    return game_config(folder, server, "env.kind=miniwob", f"tasks.names={TASKS}", *overrides)


async def opener(settings):
    provider = create_provider(settings)
    tasks = {task.id: task for task in provider.tasks()}
    async with anyio.create_task_group() as group:
        await group.start(provider.serve)
        yield lambda name, seed=5: provider.open(tasks[name], seed)
        group.cancel_scope.cancel()


@pytest.fixture(scope="module")
async def open_page(tmp_path_factory):
    async for opening in opener(config(tmp_path_factory.mktemp("pages"))):
        yield opening


async def click(page, label):
    [element] = [one for one in (await page.observe()).elements if one.label == label]
    return await page.act(Action("click", element.x, element.y))


async def test_a_seed_fixes_the_instance(open_page):
    seen = []
    for seed in (1, 2, 1):
        async with open_page("click-option", seed) as page:
            seen.append(await page.observe())
    assert seen[0] == seen[2] != seen[1]


@pytest.mark.parametrize("select", [True, False])
async def test_the_page_decides_the_reward(open_page, select):
    async with open_page("click-option") as page:
        if select:
            assert not await click(page, (await page.observe()).instruction.split()[1])
            assert "selected" in {one.state for one in (await page.observe()).elements}
        assert await page.score("max_steps") == 0
        assert await click(page, "Submit")
        await page.act(Action("click", 80, 100))  # must not start the page afresh
        assert await page.score("done") == select


async def test_typing_and_keys(open_page):
    async with open_page("enter-text") as page:
        await click(page, "textbox")
        await page.act(Action("type", text="a<b '你好'"))
        assert (await page.observe()).elements[0].state == "\"a<b '你好'\" focused"
        await page.act(Action("hotkey", keys=("ctrl", "a")))
        await page.act(Action("type", text=(await page.observe()).instruction.split('"')[1]))
        await click(page, "Submit")
        assert await page.score("done") == 1


async def test_dragging(open_page):
    async with open_page("drag-box") as page:
        small, large, _ = (await page.observe()).elements
        await page.act(Action("drag", small.x, small.y, large.x, large.y))
        await click(page, "Submit")
        assert await page.score("done") == 1


async def test_scrolling_brings_elements_into_view(open_page):
    async with open_page("click-scroll-list") as page:
        before = (await page.observe()).elements
        await page.act(Action("scroll", before[0].x, before[0].y, direction="down"))
        assert "Romonda" in {e.label for e in (await page.observe()).elements} - {
            e.label for e in before
        }


async def test_a_tab_is_listed_once(open_page):
    async with open_page("click-tab") as page:
        assert [e.label for e in (await page.observe()).elements] == ["Tab #1", "Tab #2", "Tab #3"]


async def test_a_dialog_can_be_closed(open_page):
    async with open_page("click-dialog") as page:
        await click(page, "Close")
        assert await page.score("done") == 1


async def test_senseless_actions_are_no_faults(open_page):
    senseless = [
        Action("click", 99999, -1),
        Action("hotkey", keys=("nokey", "é")),
        Action("hotkey", keys=("alt", "left")),
        Action("drag", 1, 1),
        Action("type", text="\0\x1b"),
    ]
    async with open_page("click-button") as page:
        before = await page.observe()
        assert [await page.act(action) for action in senseless] == [False] * 5
        assert await page.observe() == before


async def test_screenshots(tmp_path, vllm):
    async for opening in opener(config(tmp_path, vllm, "env.observe=screenshot")):
        async with opening("click-button") as page:
            seen = await page.observe()
    picture = Image.open(io.BytesIO(seen.screenshot)).convert("RGB")
    assert (picture.size, picture.getpixel((158, 2))) == ((160, 210), (255, 255, 0))
    assert (seen.instruction, seen.text) == ('Click on the "previous" button.', "")


async def test_the_caret_is_in_no_screenshot(tmp_path, vllm):
    async for opening in opener(config(tmp_path, vllm, "env.observe=screenshot")):
        async with opening("enter-text") as page:
            await click(page, "textbox")
            screenshots = set()
            for _ in range(4):  # it blinks once a second
                screenshots.add((await page.observe()).screenshot)
                await anyio.sleep(0.25)
    assert len(screenshots) == 1


async def test_a_reused_page_shows_what_a_new_one_does(tmp_path, vllm):
    settings = "tasks.names=click-test", "env.observe=screenshot", "env.reload=false"
    seen = []
    async for opening in opener(config(tmp_path, vllm, *settings)):
        for seed in (1, 2, 1, 1):
            async with opening("click-test", seed) as page:
                seen.append(await page.observe())
                assert await page.score("max_steps") == 0
                assert await click(page, "Click Me!")
                assert await page.score("done") == 1
    assert seen[0] == seen[2] == seen[3] != seen[1]


@pytest.mark.parametrize(("reload", "counts"), [("true", "1111"), ("false", "1213")])
async def test_only_a_page_of_the_same_task_is_reused(tmp_path, vllm, reload, counts):
    core = find_tasks(config(tmp_path))[0].data["url"].replace("miniwob/click-button.html", "core")
    for name in "ab":
        (tmp_path / f"{name}.html").write_text(COUNTING_PAGE.replace("CORE", core))
    settings = "tasks.names=a,b", "tasks.root=.", f"env.reload={reload}"
    seen = ""
    async for opening in opener(config(tmp_path, vllm, *settings)):
        async with opening("a") as page:
            seen += (await page.observe()).instruction
        async with opening("a") as first, opening("b") as second:
            seen += (await first.observe()).instruction + (await second.observe()).instruction
        async with opening("a") as page:
            seen += (await page.observe()).instruction
    assert seen == counts


@pytest.mark.parametrize(
    ("harm", "report"), [("kill", "crashed"), ("suspend", "stopped answering")]
)
async def test_a_broken_browser_is_replaced_and_costs_no_reward(
    tmp_path, vllm, monkeypatch, harm, report
):
    monkeypatch.setattr("dart.envs._browser.provider._SHORT_TIMEOUT", 1)
    others = set(psutil.Process().children(recursive=True))

    def solve(request):
        if len(vllm.requests) == 2:
            for process in set(psutil.Process().children(recursive=True)) - others:
                with suppress(psutil.Error):
                    if "chrom" in process.name().lower():
                        getattr(process, harm)()
        wanted = re.search('Click on the "(.*)"', request["messages"][-1]["content"][0]["text"])
        return completion(f"click {wanted[1]}")

    vllm.reply = solve
    summary = await dart.arun(config(tmp_path, vllm, "tasks.names=click-button"))
    assert (summary.episodes.scored, summary.success_rate) == (4, 1)
    assert summary.episodes.fault >= 1
    assert report in summary.incidents[0].error["message"]


async def test_a_plain_page_is_named_as_such(tmp_path):
    (tmp_path / "plain.html").write_text("<button>OK</button>")
    provider = create_provider(config(tmp_path, None, "tasks.names=plain", "tasks.root=."))
    with pytest.raises(Exception) as caught:
        await provider.example_observation()
    assert "plain.html is not a MiniWoB++ page" in describe(caught.value)["message"]
