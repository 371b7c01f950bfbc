"""Configs for tests, and ways to run them and read what they stored."""

import io
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace
from PIL import Image

import dart
from dart.store import open_for_reading
from dart.testing import MODEL

ROOT = Path(__file__).parents[2]
EXTRA_PATHS = []
GAME = f"""
run.dir = "run"
tasks.names = ["one", "two"]
env.kind = "support.fake_env:Game"
policy.model = "{MODEL}"
rollout.group_size = 4
rollout.max_steps = 2
"""


def write_config(folder, server=None, text=""):
    urls = f'policy.urls = ["{server.url}"]\n' if server else ""
    (folder / "config.toml").write_text(GAME + urls + text)
    return folder / "config.toml"


def game_config(folder, server, *overrides, hooks=None):
    config = dart.load_config(write_config(folder, server), overrides)
    return replace(config, env=replace(config.env, options=config.env.options | {"hooks": hooks}))


async def stored_episodes(config):
    episodes = []
    async with open_for_reading(config.run.dir, config.store.url) as reader:
        await reader.each_episode(episodes.append)
    return episodes


async def stored_summary(config):
    async with open_for_reading(config.run.dir) as reader:
        return await reader.summary()


def png(colour="red"):
    Image.new("RGB", (16, 9), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@contextmanager
def start_dart(*arguments, cwd, python_path=(), **options):
    paths = os.pathsep.join(map(str, [*python_path, *EXTRA_PATHS, ROOT, ROOT / "tests"]))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-m", "dart", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": paths},
        text=True,
        **streams | options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_dart(*arguments, cwd, timeout=300, **options):
    with start_dart(*arguments, cwd=cwd, **options) as process:
        out, err = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def status(folder, *flags):
    return json.loads(run_dart("status", folder, "--json", *flags, cwd=folder.parent).stdout)
