"""A run on a real terminal that is paused or lost."""

import os
import pty
import select
import termios
import threading

import pytest
from support.runs import start_dart, status, write_config
from support.waiting import wait_for

pytestmark = pytest.mark.slow

_CTRL_S = b"\x13"
_CTRL_Q = b"\x11"


def wait_for_output(terminal):
    assert select.select([terminal], [], [], 60)[0]
    os.read(terminal, 4096)


@pytest.mark.parametrize("trouble", ["Ctrl-S", "lost"])
def test_a_run_goes_on_without_its_terminal(tmp_path, vllm, monkeypatch, trouble):
    monkeypatch.setenv("TERM", "xterm")
    terminal, device = pty.openpty()
    assert termios.tcgetattr(device)[0] & termios.IXON  # so that Ctrl-S stops the output
    in_trouble = threading.Event()
    answer = vllm.reply
    vllm.reply = lambda request: in_trouble.wait(60) and answer(request)

    def has_ended():
        log = tmp_path / "run" / "logs" / "dart.jsonl"
        return log.exists() and '"event":"ended"' in log.read_text()

    config = write_config(tmp_path, vllm)
    with start_dart("run", config, cwd=tmp_path, stdout=device, stderr=device) as process:
        wait_for_output(terminal)
        if trouble == "lost":
            os.close(terminal)
        else:
            os.write(terminal, _CTRL_S)
        in_trouble.set()
        wait_for(has_ended)
        if trouble == "Ctrl-S":
            assert not select.select([], [device], [], 0)[1]  # it really is stopped
            os.write(terminal, _CTRL_Q)
        assert process.wait(60) == 0
    os.close(device)
    if trouble == "Ctrl-S":
        os.close(terminal)
    episodes = status(tmp_path / "run")["episodes"]
    assert (episodes["scored"], episodes["fault"]) == (8, 0)
