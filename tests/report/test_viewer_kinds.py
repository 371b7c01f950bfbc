"""Every view of a real run in each environment, and through each dialect of the gateway."""

import json

import pytest
from playwright.sync_api import expect
from support.osworld import replying, write_osworld
from support.own import own_config
from support.viewing import open_first, viewing

import dart
from dart.envs.desktop import _system
from dart.testing import MODEL, completion

OFF_SCREEN = "Action: click(start_box='(9000,10)')"
ENVIRONMENTS = {
    "miniwob": ('tasks.names = ["click-test"]\nagent.kind = "uitars"', "Click the button."),
    "web": ('tasks.file = "tasks.jsonl"\nagent.kind = "uitars"', "Press it."),
    "desktop": ('tasks.names = ["terminal/switch-window"]\nagent.kind = "uitars"', "terminal"),
    "gymnasium": ('tasks.names = ["FrozenLake-v1"]', "FrozenLake"),
}
CLIENTS = {
    "chat": "openai.OpenAI().chat.completions.create(model='m', messages=HI)",
    "responses": "openai.OpenAI().responses.create(model='m', input=HI)",
    "messages": "anthropic.Anthropic().messages.create(model='m', messages=HI, max_tokens=9)",
}
SCRIPT = """
import json, {sdk}
HI = [dict(role="user", content="Hi")]
{call}
print(json.dumps(dict(reward=1)))
"""


def visit_every_view(page, url, instruction):
    for view in ("", "timeline", "faults", "compare", "tasks", "episodes"):
        page.goto(f"{url}/{view}")
        expect(page.locator("main > .view")).to_be_visible()
        assert not {"NaN", "undefined", "null"} & set(page.locator("main").inner_text().split())
        if view in ("tasks", "episodes"):
            expect(page.locator(".asks").first).to_contain_text(instruction)
    open_first(page, url, "")


@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_a_run_in_each_environment(page, tmp_path, vllm, kind):
    if kind == "desktop" and (missing := _system.missing_packages()):
        pytest.skip(f"needs {missing}")
    text, instruction = ENVIRONMENTS[kind]
    (tmp_path / "page.html").write_text("<button>It</button>")
    row = {"instruction": "Press it.", "url": "page.html", "check": "false"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    (tmp_path / "config.toml").write_text(f"""
run.dir = "run"
env.kind = "{kind}"
policy = {{ model = "{MODEL}", urls = ["{vllm.url}"] }}
rollout = {{ group_size = 1, max_steps = 1 }}
{text}""")
    vllm.reply = lambda _: completion("1" if kind == "gymnasium" else OFF_SCREEN)
    assert dart.run(dart.load_config(tmp_path / "config.toml")).episodes.scored == 1
    with viewing(tmp_path / "run") as url:
        visit_every_view(page, url, instruction)
        if kind == "gymnasium":
            expect(page.locator(".reply")).to_have_text("1")
            return
        page.locator(".screen img").evaluate("image => image.decode()")
        is_clamped = kind == "desktop"
        expect(page.locator(".captions")).to_contain_text("clamped" if is_clamped else "ignored")
        expect(page.locator(".marker")).to_have_count(int(is_clamped))


def test_a_run_in_osworld(page, tmp_path, vllm, emulator):
    vllm.reply = replying("call_user()")
    dart.run(dart.load_config(write_osworld(tmp_path, emulator, vllm)))
    with viewing(tmp_path / "run") as url:
        visit_every_view(page, url, "Do the impossible.")
        expect(page.locator(".row")).to_contain_text("evaluator.funcinfeasible")


@pytest.mark.parametrize("dialect", CLIENTS)
def test_a_run_through_each_dialect(page, tmp_path, vllm, dialect):
    sdk = CLIENTS[dialect].partition(".")[0]
    script = SCRIPT.format(sdk=sdk, call=CLIENTS[dialect])
    vllm.reply = lambda _: completion("Hello.")
    rows = [{"id": "one", "question": "Greet."}]
    dart.run(own_config(tmp_path, vllm, "rollout.group_size=1", script=script, rows=rows))
    with viewing(tmp_path / "run") as url:
        visit_every_view(page, url, "Greet.")
        said = page.locator(".card > .message > div > pre:first-child")
        expect(said).to_have_text(["Hi", "Hello."])
