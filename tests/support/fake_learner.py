"""Stands in for the torch process."""

import json
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from dart.learn._requests import Load, Tokenize, Tokenized, Updated
from dart.records import Sample


class FakeLearner:
    def __init__(self):
        self.batches = []
        self.groups = []
        self.loaded = []
        self.settings = []
        self.tokenized = []
        self.script = []
        """For the next updates: an error to raise, or a result."""
        self.unused = lambda request: {}

    @asynccontextmanager
    async def open(self, *_, **__):
        yield self

    async def call(self, request, reply, *, timeout):
        if isinstance(request, Load):
            self.settings.append(request.settings)
            return self.loaded.append(request.checkpoint)
        if isinstance(request, Tokenize):
            self.tokenized.append(request.steps)
            return Tokenized([Sample([1], [99]) for _ in request.steps])
        if self.script and (scripted := self.script.pop(0)):
            if isinstance(scripted, Exception):
                raise scripted
            return scripted
        await anyio.sleep(0.1)
        self.groups += request.groups
        self.batches.append([s for group in request.groups for one in group for s in one.samples])
        return Updated(self._write(Path(request.checkpoint)), {}, self.unused(request))

    def _write(self, folder):
        digest = uuid.uuid4().hex[:8]
        header = json.dumps({digest: {"data_offsets": [0, 0]}}).encode()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
        name = "adapter_config.json" if self.settings[-1].weights == "lora" else "config.json"
        (folder / name).write_text('{"r": 8}')
        return digest
