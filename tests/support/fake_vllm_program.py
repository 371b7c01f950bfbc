"""Stands in for `vllm serve`. It records how it was started in the working folder.

While it holds its GPU, the file `vllm-on-N` exists. Like vLLM, it dies if `learner-on-N` does too.
"""

import json
import os
import signal
import sys
from pathlib import Path

from dart.testing import FakeVllm

gpus = os.environ["CUDA_VISIBLE_DEVICES"]
awake = Path(f"vllm-on-{gpus}")


def take_gpu():
    if Path(f"learner-on-{gpus}").exists():
        print("torch.OutOfMemoryError: the learner has the GPU", flush=True)
        os._exit(1)
    awake.touch()


class Sleeper(FakeVllm):
    def answer(self, path, body):
        if path in ("/sleep", "/wake_up"):
            if "--enable-sleep-mode" not in sys.argv or "VLLM_SERVER_DEV_MODE" not in os.environ:
                return 404, {"detail": "Not Found"}
            awake.unlink() if path == "/sleep" else take_gpu()
        elif not awake.exists():
            self.hang()
        return super().answer(path, body)


if "--out-of-memory" in sys.argv:
    print("(EngineCore) ERROR torch.OutOfMemoryError: CUDA out of memory. Tried 2 GiB")
    print("  a line of the traceback\n" * 200)
    sys.exit("RuntimeError: Engine core initialization failed. See root cause above.")
if "--older" in sys.argv and "--encoder-cache-size" in sys.argv:
    sys.exit("vllm: error: unrecognized arguments: --encoder-cache-size 1")
take_gpu()
with Sleeper(port=int(sys.argv[sys.argv.index("--port") + 1])):
    record = {"pid": os.getpid(), "arguments": sys.argv[1:], "key": os.environ["VLLM_API_KEY"]}
    Path(f"gpu-{gpus}.json").write_text(json.dumps(record))
    signal.pause()
