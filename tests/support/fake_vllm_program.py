"""Stands in for `vllm serve`. It records how it was started in the working folder."""

import json
import os
import signal
import sys
from pathlib import Path

from dart.testing import FakeVllm

gpus = os.environ["CUDA_VISIBLE_DEVICES"]
if "--out-of-memory" in sys.argv:
    print("(EngineCore) ERROR torch.OutOfMemoryError: CUDA out of memory. Tried 2 GiB")
    print("  a line of the traceback\n" * 200)
    sys.exit("RuntimeError: Engine core initialization failed. See root cause above.")
with FakeVllm(port=int(sys.argv[sys.argv.index("--port") + 1])):
    record = {"pid": os.getpid(), "arguments": sys.argv[1:], "key": os.environ["VLLM_API_KEY"]}
    Path(f"gpu-{gpus}.json").write_text(json.dumps(record))
    signal.pause()
