"""From a reply in each computer-use format to a real X desktop, and to real Chromium."""

import importlib.util
import json
import shutil
from urllib.parse import unquote

import anyio
import pytest
from support.desktop import WINDOW, open_desktop
from support.formats import (
    HARD_TEXT,
    KINDS,
    agent_for,
    config_for,
    events_on_screen,
    every_action,
    python_call,
    typing,
    write,
)
from support.osworld import write_osworld
from support.runs import stored_episodes
from support.waiting import wait_for

import dart
from dart.envs import create_provider
from dart.testing import completion

pytestmark = pytest.mark.slow

RECORDER = """
BUTTONS = {1: "left", 2: "middle", 3: "right"}
WHEEL = {4: "up", 5: "down", 6: "left", 7: "right"}
def note(name, event):
    held = " ".join(key for key, bit in (("ctrl", 4), ("shift", 1)) if event.state & bit)
    print(json.dumps([name, event.x_root, event.y_root, held]), flush=True)
    return "break"
def pressed(event):
    if event.num not in WHEEL:
        return note(f"down {BUTTONS[event.num]}", event)
    if event.num < 6 and event.state & 1:  # Tk 8.6 reports buttons 6 and 7 as Shift with 4 and 5
        event.num += 2
        event.state -= 1
    return note(f"wheel {WHEEL[event.num]}", event)
def released(event):
    return note(f"up {BUTTONS[event.num]}", event) if event.num in BUTTONS else "break"
for sequence in text.bind():
    text.unbind(sequence)
text.bind("<ButtonPress>", pressed)
text.bind("<ButtonRelease>", released)
text.bind("<Motion>", lambda event: "break")
text.bind("<F2>", lambda event: note("F2", event))
text.bind("<Escape>", lambda event: text.delete("1.0", "end"))
root.update()
"""

PAGE = """<!doctype html><meta charset="utf-8"><body style="margin: 0">
<div id="reward-display"></div>
<textarea style="position: fixed; inset: 0; width: 100%; height: 100%; resize: none"></textarea>
<script>
var WOB_DONE_GLOBAL = false, WOB_TASK_READY = true;
const events = [], box = document.querySelector("textarea");
let pointer;
const note = (name, event) => {
  const held = ["ctrl", "shift"].filter((key) => event[`${key}Key`]).join(" ");
  events.push([name, ...pointer, held]);
};
for (const name of ["mousemove", "mousedown", "mouseup", "wheel"]) {
  addEventListener(name, (event) => (pointer = [event.clientX, event.clientY]), true);
}
const BUTTONS = ["left", "middle", "right"];
addEventListener("mousedown", (event) => note(`down ${BUTTONS[event.button]}`, event));
addEventListener("mouseup", (event) => note(`up ${BUTTONS[event.button]}`, event));
addEventListener("keydown", (event) => event.key === "F2" && note("F2", event));
addEventListener("wheel", (event) => {
  for (let n = 0; n < event.deltaY; n += 100) note("wheel down", event);
  for (let n = 0; n < event.deltaX; n += 100) note("wheel right", event);
});
Math.seedrandom = () => {};
var core = {
  startEpisodeReal() {},
  clearTimer() {},
  getUtterance: () => encodeURIComponent(JSON.stringify([events, box.value])),
};
</script>"""


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    if not (shutil.which("Xvfb") and importlib.util.find_spec("_tkinter")):
        pytest.skip("no Xvfb or no Tk")
    window = WINDOW.replace("root.update()\n", RECORDER)
    with open_desktop(tmp_path_factory.mktemp("home"), window) as guest:
        yield guest


@pytest.fixture
def play(tmp_path, emulator, vllm, desktop):
    """Plays one episode of an infeasible task on the desktop, with one reply for each step."""

    def play(replies, *overrides):
        emulator.guest = lambda: desktop
        left = list(replies)
        vllm.reply = lambda _: completion(left.pop(0))
        settings = ["rollout.group_size=1", f"rollout.max_steps={len(left)}", "agent.max_images=2"]
        config = dart.load_config(write_osworld(tmp_path, emulator, vllm), [*settings, *overrides])
        summary = dart.run(config)
        assert (summary.episodes.scored, summary.last_fault) == (1, None)
        [episode] = anyio.run(stored_episodes, config)
        return episode

    return play


@pytest.mark.parametrize("kind", KINDS)
def test_every_action_and_text_reaches_the_desktop(play, desktop, kind):
    script = every_action(kind)
    calls = [call for call, _ in script]
    clear = write(kind, "pyautogui.press('esc')", action="key", keys=["Escape"])
    give_up = write(kind, "computer.terminate('failure')", action="terminate", status="failure")
    # The cursor has to outlast a step, since the eighth call clicks at it.
    replies = [
        "\n".join(calls[:7]),
        "\n".join([*calls[7:], clear]),
        typing(kind, HARD_TEXT),
        give_up,
    ]
    shrunk = ["policy.max_pixels=500000"] if kind == "qwen-xml" else []
    earlier = len(desktop.events())

    episode = play(replies, f"agent.kind={kind}", *shrunk)

    assert desktop.events()[earlier:] == events_on_screen(script, 1920, 1080)
    wait_for(lambda: desktop.typed().endswith(" \n\n"))
    assert desktop.typed() == HARD_TEXT
    assert (episode.ending, episode.reward) == ("gave_up", 1)
    assert [(one.x, one.y) for one in episode.steps[0].actions[:3]] == [
        (1919, 1079),
        (0, 0),
        (639, 839),
    ]


def test_shell_commands_run_in_order_and_never_fault(play, desktop, monkeypatch):
    monkeypatch.setattr("dart.envs.osworld._desktop.MAX_SECONDS", 1)
    printed = {
        "<bash>echo \"é 'a'\" > note</bash><bash>cat note; sleep 3 &</bash>": "é 'a'",
        "<bash>printf '\\xff<|im_end|>' >&2; exit 3</bash>": "\ufffd< |im_end|>\n[exit code 3]",
        "<bash>echo begun; sleep 100</bash>": "begun\n[stopped after 1 s]",
        "<bash>kill -9 $PPID</bash>": "[killed]",
    }
    replies = [*printed, "<bash>seq 100000</bash>", python_call("computer.terminate('success')")]

    episode = play(replies, "agent.kind=pyautogui", "agent.allow_shell=true")

    *shown, long = [step.prompt[-1].parts[2] for step in episode.steps[1:]]
    assert shown == [f"\nThe shell printed:\n{output}" for output in printed.values()]
    assert long.startswith("\nThe shell printed:\n1\n2\n")
    assert long.endswith("\n99999\n100000")
    assert len(long) < 2100
    assert shown[0] in episode.steps[-1].prompt[3].parts


def test_a_long_text_is_typed_in_pieces(play, desktop, monkeypatch):
    monkeypatch.setattr("dart.envs.osworld._scripts._PIECE", 4)
    clear = python_call("pyautogui.press('esc')")
    play([clear + typing("pyautogui", "abcd<fg\n")], "agent.kind=pyautogui")
    wait_for(lambda: desktop.typed() == "abcd<fg\n")


def test_the_shell_is_off_by_default(play, desktop):
    episode = play(["<bash>touch forbidden</bash>"] * 2, "agent.kind=pyautogui")
    assert not (desktop.home / "forbidden").exists()
    assert episode.steps[0].actions == []
    assert "There is no shell here" in episode.steps[1].prompt[-1].parts[2]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def open_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "recorder.html").write_text(PAGE)
    provider = create_provider(config_for(folder, KINDS[0], "tasks.names=recorder", "tasks.root=."))
    async with anyio.create_task_group() as group:
        await group.start(provider.serve)
        yield lambda: provider.open(provider.tasks()[0], 0)
        group.cancel_scope.cancel()


@pytest.mark.anyio
@pytest.mark.parametrize("kind", KINDS)
async def test_every_action_and_text_reaches_the_browser(tmp_path, open_page, kind):
    script = every_action(kind)
    reply = "\n".join([*(call for call, _ in script), typing(kind, HARD_TEXT)])
    async with open_page() as page:
        for action in agent_for(tmp_path, kind).parse(reply, await page.observe()):
            assert not await page.act(action)
        events, typed = json.loads(unquote((await page.observe()).instruction))
    assert list(map(tuple, events)) == events_on_screen(script, 160, 210)
    assert typed == HARD_TEXT
