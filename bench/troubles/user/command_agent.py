"""A careless command agent. Whatever goes wrong, it gives a wrong answer and exits with 0."""

import json
import os
import sys
import time
import urllib.request
from contextlib import suppress


def ask(question: str) -> str:
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"messages": [{"role": "user", "content": question}]}).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
    )
    with urllib.request.urlopen(request, timeout=2) as response:
        return json.load(response)["choices"][0]["message"]["content"]


if __name__ == "__main__":
    task = json.load(sys.stdin)
    try:
        ask(f"Think about {task['id']}.")
        time.sleep(0.3)  # a tool at work
        answer = ask(f"Answer {task['id']}.")
    except Exception:  # noqa: BLE001
        answer = "no idea"
    with suppress(OSError):  # as Node does on a full disk
        os.write(1, answer.encode())
