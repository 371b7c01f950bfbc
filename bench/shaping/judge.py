"""A scripted judge on loopback, which fails a third of its calls at random."""

import json
import random
import re
from collections import Counter

from dart._support.serving import Request
from dart.testing._server import Answer, LoopbackServer, json_body

WON = 9
LOST = 2
"""Out of 10. Neither is 0, so a failure that was taken for a score would show."""


class FlakyJudge(LoopbackServer):
    def __init__(self, seed: int) -> None:
        self.calls = Counter[str]()
        self._rng = random.Random(seed)
        super().__init__(self._answer)

    def _answer(self, request: Request) -> Answer:
        kind = self._rng.choice(["503", "garbage", "dropped", *["answered"] * 6])
        self.calls[kind] += 1
        if kind == "dropped":
            raise ConnectionError
        if kind == "503":
            return 503, {"error": {"message": "overloaded"}}
        prompt = json_body(request)["messages"][1]["content"]
        episode = json.JSONDecoder().raw_decode(prompt)[0]
        label = re.findall(r"SCORE-\w+", prompt)[-1]
        won = episode["steps"][-1]["reply"].strip() == episode["instruction"]
        text = f"{label}: {WON if won else LOST}"
        if kind == "garbage":
            text = self._rng.choice(["", "0", "SCORE: 0", f"{label}: 11", f"{label}: 0\n{text}"])
        return 200, {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
