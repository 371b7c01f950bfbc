"""Web apps from a table, in a real Chromium."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest
from support.playing import episode_of, serving, write
from support.runs import ROOT, run_dart, stored_episodes

import dart
from dart._support.images import png_size
from dart.actors import Fault, RemoteError
from dart.envs import create_provider
from dart.envs._solutions import aimed
from dart.records import Action
from dart.testing import MODEL, completion

pytestmark = pytest.mark.anyio

APP = json.dumps([sys.executable, str(ROOT / "tests/support/counter_app.py"), "{port}"])
COUNT = "Number(await (await fetch('/count')).text())"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def table(folder, rows, text="", *overrides, pages=None):
    for name, page in (pages or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(page)
    whole = [{"id": name, "instruction": "Do.", "check": "1"} | row for name, row in rows.items()]
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, whole)))
    return write(folder, f'tasks.file = "tasks.jsonl"\nenv.kind = "web"\n{text}', *overrides)


async def click(episode, *labels):
    for label in labels:
        await episode.act(aimed(Action("click", text=label), await episode.observe()))


async def play(provider, name, *labels):
    async with episode_of(provider, name) as episode:
        await click(episode, *labels)
        return (await episode.score("finished"))["reward"]


@contextmanager
def site(answer):
    """Serves `answer(path)`, which gives a status, headers and a body. It notes every path."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in ({"content-type": "text/html"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


@pytest.mark.slow
async def test_navigation_tabs_frames_and_dialogs(tmp_path):
    pages = {
        "app/a.html": """<a href="b.html">Next</a> <a href="b.html" target="_blank">Tab</a>
            <button onclick="window.open('c.html')">Popup</button>
            <button onclick="window.said = prompt('Name?', 'x'); alert('Hi')">Ask</button>
            <button onclick="window.sure = confirm('Sure?')">Delete</button>
            <div id="late">Later</div><p id="host"></p>
            <iframe src="b.html" style="margin: 40px; border: 9px solid"></iframe>
            <script>
            late.addEventListener("click", () => setTimeout(() => (window.done = 1), 300));
            const shadow = host.attachShadow({mode: "open"});
            shadow.innerHTML = "<button onclick='done = 2'>Inner</button>";
            </script>""",
        "app/b.html": '<button onclick="localStorage.n = 1 + +(localStorage.n??0)">Count</button>',
        "app/c.html": '<button onclick="opener.done = 3; window.close()">Close</button>',
    }
    rows = {
        "count": {"url": "app/a.html", "check": "+(localStorage.n ?? 0)"},
        "done": {"url": "app/a.html?x=1#y", "check": "window.done ?? 0"},
        "sure": {"url": "app/a.html", "check": "window.sure"},
        "name": {"url": "app/a.html", "check": "said === 'Ada'"},
    }
    async with serving(table(tmp_path, rows, pages=pages)) as provider:
        assert await play(provider, "count", "Count") == 1  # in the frame
        assert await play(provider, "count", "Next", "Count", "Count") == 2
        assert await play(provider, "count", "Tab", "Count") == 1
        assert await play(provider, "count") == 0  # nothing is left of the others
        assert await play(provider, "done", "Later") == 1
        assert await play(provider, "done", "Inner") == 2
        assert await play(provider, "done", "Popup", "Close") == 3
        assert await play(provider, "sure", "Delete", "OK") is True
        assert await play(provider, "sure", "Delete", "Cancel") is False
        assert await play(provider, "sure", "Delete") is False
        async with episode_of(provider, "name") as episode:
            await click(episode, "Ask")
            await episode.act(Action("type", text="Ada"))
            assert (await episode.observe()).text == 'Dialog: Name? Answer: "Ada"'
            await click(episode, "OK")
            assert (await episode.observe()).text.startswith("Alert: Hi")
            assert (await episode.score("finished"))["reward"] is True
        async with episode_of(provider, "count") as episode:
            await click(episode, "Next")
            for _ in range(2):  # the second has nowhere to go
                await episode.act(Action("hotkey", keys=("alt", "left")))
            assert "Popup" in (await episode.observe()).text


@pytest.mark.slow
async def test_a_gui_agent_sees_the_page_and_its_dialog(tmp_path):
    pages = {"a.html": "<button onclick=\"confirm('Sure?')\">Delete</button>"}
    settings = 'env.observe = "screenshot"\nenv.options.screen = [400, 300]'
    config = table(tmp_path, {"a": {"url": "a.html"}}, settings, pages=pages)
    async with serving(config) as provider, episode_of(provider, "a") as episode:
        before = await episode.observe()
        await click(episode, "Delete")
        during = await episode.observe()
    assert (before.text, png_size(before.screenshot)) == ("", (400, 300))
    assert png_size(during.screenshot) == (400, 300)
    assert during.screenshot != before.screenshot


@pytest.mark.slow
async def test_pages_stay_on_their_origin_and_in_their_folder(tmp_path):
    with site(lambda path: (200, {}, "elsewhere")) as (outside, reached):
        links = f"""<a href="{outside}/link">Link</a><a href="{outside}/tab" target=_blank>Tab</a>
            <a href="/away">Away</a><a href="/away" target=_blank>AwayTab</a>
            <img src="{outside}/image"><iframe src="{outside}/frame"></iframe><p>home</p>
            <script>fetch("{outside}/fetch"); new WebSocket("ws{outside[4:]}/socket")</script>"""

        def answer(path):
            return (302, {"location": outside}, "") if path == "/away" else (200, {}, links)

        can_read = "(await Promise.allSettled({}.map((x) => fetch(x)))).filter((x) => x.value?.ok)"
        secrets = '["../secret.txt", ".env", "link.txt", "open.txt"]'
        pages = {"app/a.html": links, "app/.env": "x", "app/open.txt": "x", "secret.txt": "x"}
        with site(answer) as (home, _):
            rows = {
                "site": {"url": home, "check": "document.body.innerText.includes('home')"},
                "file": {"url": "app/a.html", "check": can_read.format(secrets) + ".length"},
            }
            config = table(tmp_path, rows, pages=pages)
            (tmp_path / "app/link.txt").symlink_to(tmp_path / "secret.txt")
            async with serving(config) as provider:
                assert await play(provider, "site", "Link", "Tab", "Away", "AwayTab") is True
                assert await play(provider, "file", "Link") == 1
            assert reached == []
            config = table(tmp_path, rows, f'env.options.allow = ["{outside}", "."]')
            async with serving(config) as provider:
                assert await play(provider, "site", "Away") is False
                assert await play(provider, "file") == 3
            assert {"/image", "/frame", "/fetch", "/socket"} <= set(reached)


@pytest.mark.slow
async def test_a_check_that_fails_is_a_fault(tmp_path):
    checks = {
        "missing.value": "threw ReferenceError: missing is not defined",
        "1 +": "threw SyntaxError",
        "const x = 1; x": "gave nothing",
        "'yes'": "gave 'yes'",
        "0 / 0": "gave 'NaN'",
    }
    good = {"0.5;": 0.5, "() => true": True, "const x = 2; return x": 2, "({reward: 3, a: 1})": 3}
    rows = {check: {"url": "a.html", "check": check} for check in [*checks, *good]}
    async with serving(table(tmp_path, rows, pages={"a.html": "<p>a"})) as provider:
        for check, complaint in checks.items():
            with pytest.raises(RemoteError, match=complaint):
                await play(provider, check)
        assert {check: await play(provider, check) for check in good} == good


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["", 'env.options.reset = "/reset"'])
async def test_no_episode_scores_anothers_work(tmp_path, isolation):
    settings = f"env.options.server = {APP}\n{isolation}"
    rewards = {}

    async def add(times):
        rewards[times] = await play(provider, "a", *["Add"] * times)

    async with (
        serving(table(tmp_path, {"a": {"url": "/", "check": COUNT}}, settings)) as provider,
        anyio.create_task_group() as episodes,
    ):
        for times in (3, 1, 0, 2):
            episodes.start_soon(add, times)
    assert rewards == {0: 0, 1: 1, 2: 2, 3: 3}


@pytest.mark.slow
async def test_a_slow_app_is_waited_for_and_a_busy_one_is_a_fault(tmp_path):
    cookie = {"name": "id", "value": "a-secret-of-some-length", "domain": "localhost", "path": "/"}
    stored = {"origin": "http://localhost:1", "localStorage": [{"name": "k", "value": "v"}]}
    (tmp_path / "login.json").write_text(json.dumps({"cookies": [cookie], "origins": [stored]}))
    settings = f'env.options.server = {APP}\nenv.options.login = "login.json"'
    is_in = "localStorage.k === 'v' && (await (await fetch('/cookie')).text()).includes('secret')"
    rows = {"a": {"url": "/", "check": COUNT}, "in": {"url": "/", "check": is_in}}
    rows |= {"late": {"url": "/", "check": "window.late ?? 0"}, "polls": {"url": "/#polls"}}
    waits = ["env.settle_after_action=0.2", "env.settle_after_reset=2", "env.timeout=16"]
    async with serving(table(tmp_path, rows, settings, *waits)) as provider:
        assert await play(provider, "late", "Late", "Add") == 1
        assert await play(provider, "polls") == 1
        with pytest.raises(RemoteError, match="had not answered /hang"):
            await play(provider, "a", "Hang")
        assert await play(provider, "in") is True
        assert await play(provider, "a", "Slow") == 1
        with pytest.raises(RemoteError, match=r"the app is down: \S+/busy answered 503"):
            await play(provider, "a", "Busy")


@pytest.mark.slow
async def test_a_reload_keeps_the_instance_and_a_long_text_is_typed(tmp_path):
    page = "<input name=q><iframe sandbox src=b></iframe><script>drawn = Math.random()</script>"
    check = "drawn === dart.drawn && document.querySelector('input').value.length"
    rows = {"a": {"url": "a.html", "setup": "dart.drawn = drawn", "check": check}}
    config = table(tmp_path, rows, pages={"a.html": page})
    async with serving(config) as provider, episode_of(provider, "a") as episode:
        await episode.act(Action("hotkey", keys=("f5",)))
        await click(episode, "q")
        await episode.act(Action("type", text="x" * 9000))
        assert (await episode.score("finished"))["reward"] == 9000


async def test_a_server_whose_address_is_taken_is_not_started(tmp_path):
    with site(lambda path: (200, {}, "")) as (home, _):
        config = table(tmp_path, {"a": {"url": home}}, 'env.options.server = ["true"]')
        with pytest.raises(Fault, match="something listens"):
            await create_provider(config).services()[0].run(task_status=None)


@pytest.mark.slow
async def test_an_app_that_goes_down_gives_no_zero(tmp_path):
    with site(lambda path: (200, {}, "<p>a")) as (home, _):
        config = table(tmp_path, {"a": {"url": home, "check": "0"}})
    async with serving(config) as provider:
        with pytest.raises(RemoteError, match="the app is down"):
            await play(provider, "a")
        with pytest.raises(Fault, match=r"is down \(Connection refused\)"):
            await provider.check()


@pytest.mark.slow
def test_the_preset_is_written_proved_and_demonstrated(tmp_path, vllm):
    assert "config.toml and web" in run_dart("init", "web", cwd=tmp_path).stdout
    server = [f"--set=policy.urls={vllm.url}", f"--set=policy.model={MODEL}"]
    bad = [
        {"id": "free", "check": "true"},
        {"id": "clock", "check": "false", "setup": "dart.t = Date.now()", "instruction": "{t}"},
        {"id": "wrong", "check": "false", "solution": "press Enter"},
    ]
    with (tmp_path / "web/tasks.jsonl").open("a") as file:
        for row in bad:
            print(json.dumps({"url": "index.html", "instruction": "Do."} | row), file=file)
    result = run_dart("doctor", "config.toml", "--tasks", "--seeds=2", *server, cwd=tmp_path)
    assert (result.returncode, result.stdout.count(": passed")) == (1, 3)
    assert result.stdout.split("3 of 6 tasks failed")[1].split("\n")[1:4] == [
        " " * 15 + "clock: with seed 0, two starts differ in their instruction",
        " " * 15 + "free: with seed 0, doing nothing earns 1, which is a success",
        " " * 15 + "wrong: with seed 0, its solution earns 0, and a success is 1",
    ]
    said = run_dart("demonstrate", "config.toml", "--out=shown", cwd=tmp_path).stdout
    rows = map(json.loads, (tmp_path / "shown/demonstrations.jsonl").read_text().splitlines())
    replies = [row["messages"][-1]["content"] for row in rows if row["task_id"] == "remove-item"]
    assert (len(replies), replies[1]) == (2, "click OK")
    assert "Left out 2 unsolved episodes" in said


@pytest.mark.slow
async def test_the_plain_agent_can_say_that_it_is_done(tmp_path, vllm):
    vllm.reply = lambda _: completion("done")
    server = [f"policy.urls={vllm.url}", f"policy.model={MODEL}", "rollout.group_size=1"]
    config = table(tmp_path, {"a": {"url": "a.html"}}, "", *server, pages={"a.html": "<p>a"})
    await dart.arun(config)
    [episode] = await stored_episodes(config)
    assert (episode.ending, episode.reward, episode.scores) == ("finished", 1, {})


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"url": None, "URL": "a.html"}, 'has no "url". Rename "URL"'),
        ({"url": "b.html"}, "'b.html', which is no file in"),
        ({"url": "localhost:3000"}, "start an address with http://"),
        ({"url": "http://a b"}, "is no address"),
        ({"url": "a.html", "set-up": "1"}, 'Rename it to "setup"'),
        ({"url": "a.html", "solution": ["tap OK"]}, "'tap OK' in its solution"),
        ({"url": "http://127.0.0.1:{port}/"}, "env.options.server has none"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, row, complaint):
    config = table(tmp_path, {"a": {"url": "a.html"}, "b": row}, pages={"a.html": ""})
    with pytest.raises(dart.ConfigError, match=r"tasks\.jsonl:2: ") as caught:
        create_provider(config).tasks()
    assert complaint in str(caught.value)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("screen = [1, 1]", "has screen, which has an item"),
        ('server = "python app.py"', "has server, which must be a list"),
        ('allow = ["example.org"]', "no folder and no origin"),
        ("sever = []", "Did you mean server"),
    ],
)
def test_a_bad_option_is_refused(tmp_path, option, complaint):
    with pytest.raises(dart.ConfigError, match=complaint):
        table(tmp_path, {"a": {"url": "a.html"}}, f"env.options.{option}")
