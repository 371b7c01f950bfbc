"""Input as people save it, and input past the stated limits."""

import gzip
import itertools
import json
import socket
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from support.fake_env import Hooks
from support.osworld import INFEASIBLE, TOKEN, replying, write_osworld
from support.runs import game_config, stored_summary

import dart
from dart._support.http import open_client
from dart._support.images import plain_png, png_flaw
from dart.config import convert_upstream
from dart.envs import create_provider

pytestmark = pytest.mark.anyio
TASK = "examples/os/one.json"
MIB = 2**20


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def project(tmp_path, emulator, vllm):
    write_osworld(tmp_path, emulator, vllm)
    return tmp_path


def load(project, *overrides):
    return create_provider(dart.load_config(project / "config.toml", overrides)).tasks()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
async def test_a_run_reads_every_file_as_people_save_it(
    project, vllm, monkeypatch, encoding, newline
):
    monkeypatch.delenv("TOKEN", raising=False)
    files = {
        "config.toml": (project / "config.toml").read_text().replace(TOKEN, "${TOKEN}") + "# café",
        ".env": f"# für die VMs\n\nexport TOKEN = '{TOKEN}'  # mine\nEMPTY=",
        "tasks.json": '\n{\n\t"os": [\n\t\t"one"\n\t]\n}\n\n',
        TASK: json.dumps(INFEASIBLE | {"instruction": "打开 café"}, ensure_ascii=False, indent=2),
    }
    for name, text in files.items():
        (project / name).write_text(text, encoding, newline=newline)
    vllm.reply = replying("call_user()")
    assert (await dart.arun(dart.load_config(project / "config.toml"))).success_rate == 1
    assert "打开 café" in str(vllm.requests[0])


@pytest.mark.parametrize("name", ["config.toml", ".env", "tasks.json", TASK])
def test_a_file_in_another_encoding_is_named_with_its_line(project, name):
    (project / name).write_text("\n# café", "cp1252")
    with pytest.raises(dart.ConfigError, match=f"{name}:2: is not UTF-8 text"):
        load(project)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limit"), [("config.toml", 1), (".env", 1), ("tasks.json", 16), (TASK, 4)]
)
def test_a_file_is_read_up_to_its_limit_and_no_further(project, name, limit):
    with (project / name).open("ab") as file:
        file.write(b" " * (limit * MIB - file.tell()))
        file.flush()
        assert len(load(project)) == 1
        file.truncate(limit * MIB + 1)
    with pytest.raises(dart.ConfigError, match=f"{name}: is over the limit of {limit} MiB"):
        load(project)


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("name", "nest"),
    [
        ("config.toml", lambda text, n: f"{text}env.options.a = {nested(n - 3)}"),
        ("config.toml", lambda text, n: f"{text}env.options{'.a' * (n - 2)} = 1"),
        ("config.toml", lambda text, n: f"{text}[env.options{'.a' * (n - 3)}]"),
        (TASK, lambda text, n: f'{text[:-1]}, "a": {nested(n - 1)}}}'),
    ],
    ids=["lists", "dotted key", "table", "task"],
)
def test_nesting_is_limited_to_64_levels(project, name, nest):
    text = (project / name).read_text()
    (project / name).write_text(nest(text, 64))
    assert len(load(project)) == 1
    for depth in (65, 400_000):
        (project / name).write_text(nest(text, depth))
        with pytest.raises(dart.ConfigError, match=f"{name}: is nested over the limit of 64"):
            load(project)


def test_deep_overrides_task_lists_and_upstream_configs_are_refused(project):
    with pytest.raises(dart.ConfigError, match=r"--set: env\.options\.a is nested over"):
        load(project, f"env.options.a={nested(2000)}")
    (project / "tasks.json").write_text(nested(400_000))
    with pytest.raises(dart.ConfigError, match=r"tasks\.json: is not a task list"):
        load(project)
    for text in (f"a: {nested(64)}", "a: &loop [*loop]"):
        (project / "old.yaml").write_text(text)
        with pytest.raises(dart.ConfigError, match=r"old\.yaml: is nested over"):
            convert_upstream(project / "old.yaml")


def test_a_wrong_file_for_a_config_gives_a_short_list_of_problems(project):
    (project / "config.toml").write_text("".join(f"key{n} = 1\n" for n in range(20_000)))
    with pytest.raises(dart.ConfigError, match="Is it the right file") as caught:
        load(project)
    assert len(caught.value.problems) == 51


def screenshot(side, size):
    png = plain_png(1, 1)
    return png[:16] + side.to_bytes(4) * 2 + png[24:33] + bytes(size - len(png)) + png[33:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "size", "flaw"), [(8001, 100, "limit of 64 million"), (9, 32 * MIB + 1, "of 32 MiB")]
)
async def test_any_environments_screenshot_is_limited(tmp_path, vllm, side, size, flaw):
    (hooks := Hooks()).screenshot = screenshot(side, size)
    assert png_flaw(screenshot(8000, 32 * MIB)) == ""
    assert flaw in png_flaw(hooks.screenshot)
    config = game_config(tmp_path, vllm, "rollout.max_attempts=1", hooks=hooks)
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(config)
    assert "screenshot" in caught.value.error["cause"]["message"]
    assert (vllm.requests, list(config.run.dir.glob("blobs/*/*"))) == ([], [])


@contextmanager
def sending(headers, pieces):
    """A server for one request, which counts what it gets rid of."""

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            server.request = connection.recv(MIB)
            connection.sendall(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n".encode())
            for piece in pieces:
                connection.sendall(piece)
                server.sent += len(piece)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(MIB):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        server = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}", sent=0)
        (thread := threading.Thread(target=serve, daemon=True)).start()
        yield server
        thread.join(30)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["model", "emulator"])
@pytest.mark.parametrize(
    ("headers", "piece", "most_mib"),
    [
        (f"content-length: {1024 * MIB}", bytes(MIB), 32),
        ("connection: close", bytes(MIB), 96),
        ("transfer-encoding: chunked", b"100000\r\n%b\r\n" % bytes(MIB), 96),
        ("content-encoding: gzip", gzip.compress(bytes(MIB)), 1),
    ],
    ids=["announced", "endless", "chunked", "compressed"],
)
async def test_a_huge_reply_is_refused_as_it_arrives(
    tmp_path, emulator, vllm, role, headers, piece, most_mib
):
    with sending(headers, itertools.repeat(piece, 256)) as server:
        servers = (emulator, server) if role == "model" else (server, vllm)
        config = dart.load_config(write_osworld(tmp_path, *servers))
        refusal = "limit of 64 MiB|a compressed reply|UnfitReply"
        with pytest.raises(dart.RemoteError, match=f"{server.url}.*({refusal})"):
            await dart.arun(config)
    assert server.sent < most_mib * MIB  # the limit, and what sockets hold
    assert b"accept-encoding: identity" in server.request.lower()
    assert (await stored_summary(config)).state == "failed"


async def test_a_reply_at_the_limit_is_read_whole():
    with sending("connection: close", itertools.repeat(bytes(MIB), 64)) as server:
        async with open_client() as client:
            assert len((await client.request("GET", server.url)).content) == 64 * MIB
