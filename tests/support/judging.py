"""A judge on loopback, whose answers a test or a bench writes."""

import json
import re
from contextlib import ExitStack
from functools import partial

import anyio
from anyio.from_thread import start_blocking_portal

from dart._support.serving import Response, serve_http


def text_of(body):
    """All the text of a request's user message."""
    content = body["messages"][1]["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def episode_in(body):
    return json.JSONDecoder().raw_decode(text_of(body))[0]


def is_probe(body):
    return episode_in(body)["instruction"] == "Say hello."


def label_in(body):
    return re.search(r"(\S+): N$", text_of(body))[1]


def answer(content, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return Response(200, json.dumps({"choices": [choice]}).encode())


def verdict(body, score):
    return answer(f"I have read it.\n{label_in(body)}: {score}")


def failure(status, message="no", **headers):
    return Response(status, json.dumps({"error": {"message": message}}).encode(), headers=headers)


def likes_b(body):
    """The opposite of the game's own score, and neither 0 nor 1."""
    return verdict(body, 8 if episode_in(body)["steps"][-1]["reply"] == "type b" else 3)


class FakeJudge:
    """`reply` gives a `Response`, or None to drop the connection. It may block."""

    def __init__(self, reply=likes_b):
        self.reply = reply
        self.requests = []
        """The bodies of requests about played episodes."""
        self.last = None

    def __enter__(self):
        self._stack = ExitStack()
        portal = self._stack.enter_context(start_blocking_portal())
        self._stack.callback(portal.call, portal.stop, True)
        _, port = portal.start_task(partial(serve_http, self._handle))
        self.url = f"http://127.0.0.1:{port}/v1"
        self.settings = [f"judge.url={self.url}", "judge.model=j", "judge.rubric=Prefer b."]
        return self

    def __exit__(self, *_):
        self._stack.close()

    async def _handle(self, request):
        self.last = request
        if request.path != "/v1/chat/completions":
            return failure(404, "Not Found")
        body = json.loads(request.body)
        if not is_probe(body):
            self.requests.append(body)
        return await anyio.to_thread.run_sync(self.reply, body, abandon_on_cancel=True)
