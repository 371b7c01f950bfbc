"""OSWorld's VMs through a fake Docker daemon."""

import io
import zipfile

import pytest
from support.docker import FakeDocker
from support.osworld import replying, write_osworld
from support.runs import run_dart, start_dart
from support.waiting import wait_for

import dart
from dart.records import Counts
from dart.testing._server import LoopbackServer

pytestmark = pytest.mark.slow


@pytest.fixture
def docker(monkeypatch):
    fake = FakeDocker()
    monkeypatch.setenv("DOCKER_HOST", fake.address)
    yield fake
    fake.server.close()


@pytest.fixture
def config(tmp_path, emulator, vllm, docker):
    vllm.reply = replying("call_user()")
    file = write_osworld(tmp_path, emulator, vllm, text="osworld.docker = true")
    lines = file.read_text().splitlines()
    file.write_text(
        "\n".join(one for one in lines if not one.startswith(("env.urls", "env.token")))
    )
    return file


def test_each_episode_has_a_labelled_vm_on_loopback(config, docker):
    docker.failing_boots = 1
    docker.add({"dart.run": str(config.parent / "run")})  # of a crash
    anothers = docker.add({"dart.run": "/another/run"})
    summary = dart.run(dart.load_config(config))
    assert (summary.episodes, summary.success_rate) == (Counts(scored=2, fault=1), 1)
    assert "exited with code 88" in summary.last_fault["message"]
    assert list(docker.containers) == [anothers]
    for settings in docker.created:
        bindings = settings["HostConfig"]["PortBindings"].values()
        assert [one["HostIp"] for [one] in bindings] == ["127.0.0.1"] * 4
        assert settings["HostConfig"]["Mounts"][0]["ReadOnly"]


def test_the_vms_of_a_killed_run_are_removed(config, docker, vllm):
    vllm.reply = replying("wait()")
    with start_dart("run", config, "--set=env.settle_after_action=9", cwd=config.parent) as run:
        wait_for(lambda: len(docker.containers) == 2)
        run.kill()
    wait_for(lambda: not docker.containers)
    assert len(docker.created) == 2


def test_prepare_fetches_the_image_and_the_disk(config, docker, monkeypatch):
    docker.images.clear()
    result = run_dart("run", config, cwd=config.parent)
    assert (result.returncode, "Run: dart prepare" in result.stderr) == (1, True)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr("Ubuntu.qcow2", "a disk")
    hub = LoopbackServer(lambda _: (200, archive.getvalue()))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    assert run_dart("prepare", config, cwd=config.parent).returncode == 0
    hub.close()
    assert docker.images == {"happysixd/osworld-docker"}
    assert [path.read_text() for path in (config.parent / "cache").iterdir()] == ["a disk"]
