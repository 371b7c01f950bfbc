"""Imports torch once for many starts of the learner and the embedded server.

With the folder from `preloaded` on its PYTHONPATH, such a process hands its descriptors to a fork
of this one, which runs the same module. The kernel kills the fork when that process ends.
"""

import fcntl
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

from support.runs import ROOT

MODULES = ("dart.learn", "dart.policy.embedded._server", "dart.policy.writer")
_HAND_OVER = f"""
import sys
if sys.orig_argv[-2:-1] and sys.orig_argv[-2] in {MODULES} and sys.orig_argv[-1].isdigit():
    import json, os, socket
    line = socket.socket(socket.AF_UNIX)
    line.connect(os.path.dirname(__file__) + "/socket")
    order = json.dumps([sys.orig_argv[-2], os.getcwd(), os.environ.get("TMPDIR", "")])
    socket.send_fds(line, [order.encode()], [1, int(sys.orig_argv[-1])])
    os.close(int(sys.orig_argv[-1]))
    line.recv(1)
    os._exit(1)
"""


@contextmanager
def preloaded():
    """Gives a folder, which also holds the tiny models `text` and `vision`."""
    for module in MODULES:
        _require_started_by_dart(module)
    env = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}  # threads do not fork
    env["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    with tempfile.TemporaryDirectory() as home, socket.socket(socket.AF_UNIX) as listener:
        Path(home, "sitecustomize.py").write_text(_HAND_OVER)
        listener.bind(f"{home}/socket")
        listener.listen()
        command = [sys.executable, "-u", "-m", __name__, home, str(listener.fileno())]
        options = {"stdout": subprocess.PIPE, "pass_fds": [listener.fileno()]}
        with subprocess.Popen(command, env=os.environ | env, **options) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield Path(home)
            finally:
                server.kill()


def _require_started_by_dart(module):
    """The hand-over goes by a module's name, so after a rename it would stop without a word."""
    path = ROOT.joinpath(*module.split("."))
    exists = path.with_suffix(".py").is_file() or (path / "__main__.py").is_file()
    assert exists, f"`python -m {module}` is gone. Correct MODULES in {__file__}."
    named = any(f'"{module}"' in file.read_text() for file in (ROOT / "dart").rglob("*.py"))
    assert named, f"dart no longer starts {module}. Correct MODULES in {__file__}."


def _serve(home, listener):
    import peft  # noqa: F401
    import torch.distributed.checkpoint  # noqa: F401
    import transformers

    import dart.learn.trainer._trainer
    import dart.policy.embedded._routes  # noqa: F401
    from dart.testing import write_tiny_llama, write_tiny_smolvlm

    transformers.logging.disable_progress_bar()
    write_tiny_llama(home / "text")
    write_tiny_smolvlm(home / "vision")
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready")
    while True:
        with listener.accept()[0] as line:
            order, descriptors, *_ = socket.recv_fds(line, 2**16, 2)
            if order and os.fork() == 0:
                _become(line, *descriptors, *json.loads(order))
            for descriptor in descriptors:
                os.close(descriptor)


def _become(line, log, channel, module, folder, temporary):
    try:
        fcntl.fcntl(line, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(line, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(line, fcntl.F_SETFL, os.O_ASYNC)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.chdir(folder)
        os.environ["TMPDIR"], tempfile.tempdir = temporary, None
        sys.argv = [module, str(channel)]
        runpy.run_module(module, run_name="__main__")
    except BaseException:  # noqa: BLE001 - a fork must not return to the server's loop
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
