"""A loopback server with vLLM's routes for chats, scoring, adapters and full weights."""

import threading
from collections.abc import Callable
from typing import Any, NoReturn, Self

from dart._support.serving import Request
from dart.testing._server import Answer, LoopbackServer, json_body

MODEL = "fake-model"
"""The model that `FakeVllm` serves unless it is given another name."""

Body = dict[str, Any]


def completion(text: str, **changes: object) -> tuple[int, Body]:
    """Return vLLM's answer with the reply `text`, for a `FakeVllm` to send.

    Keywords replace fields of its one choice, as in `completion("cut", finish_reason="length")`.
    Whatever the text, the prompt has the same three tokens and the reply the same two.
    """
    token_ids = [7, 8]
    logprobs = [{"token": f"token_id:{token}", "logprob": -0.5} for token in token_ids]
    choice = {
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
        "token_ids": token_ids,
        "logprobs": {"content": logprobs},
    }
    return 200, {"choices": [choice | changes], "prompt_token_ids": [1, 2, 3]}


def error(status: int, message: str) -> tuple[int, Body]:
    """Return vLLM's answer to a request that failed, for a `FakeVllm` to send."""
    return status, {"error": {"message": message, "code": status}}


def by_seed(request: Body) -> tuple[int, Body]:
    """Reply "type a" to an odd seed and "type b" to an even one, so that rewards can differ."""
    return completion("type a" if request["seed"] % 2 else "type b")


def _by_token(tokens: list[int]) -> list[float]:
    return [-token / 10 for token in tokens]


class FakeVllm:
    """A model server whose replies a test writes. It serves until its `with` block ends.

    It has vLLM's routes for chats, scoring, adapters and full weights, on loopback. Set
    `policy.urls` to its `url`, and `policy.model` to the name that you give as `model`.
    """

    def __init__(
        self, reply: Callable[[Body], Answer] = by_seed, *, model: str = MODEL, port: int = 0
    ) -> None:
        self.reply = reply
        """A function from the JSON body of an episode's chat request to a `completion` or an
        `error`. It runs on a thread, so it may block, and you may replace it during a run. If it
        raises `ConnectionError`, the connection is dropped. Any other exception is printed and
        becomes a 500."""
        self.outage: Answer | None = None
        """An answer that every request on every route gets, for as long as it is set."""
        self.requests: list[Body] = []
        """The bodies of episodes' chat requests so far. dart's own probes are not among them."""
        self.adapters: dict[str, str] = {}
        """The folder of each loaded adapter, by its name."""
        self.score: Callable[[list[int]], list[float] | Answer] = _by_token
        """A function from the token ids of a prompt and its reply to a logprob for each, or to an
        `error`. It answers when the server is named in `teacher.urls`."""

        # The rest serves dart's own tests, and may change.
        self.probe: Answer = completion("Hi")
        """The answer to dart's probes, which carry no seed."""
        self.prompt_ending = ""
        """The text that it gives for the last tokens of any prompt."""
        self.expand: Callable[[list[int], list[str]], list[int]] = lambda tokens, urls: tokens
        """Replaces the placeholders of the images at these data addresses with their tokens."""
        self.context = 4096
        """The context length that it states."""
        self.lora = True
        """Whether the routes for adapters exist."""
        self.on_reload: Callable[[str], Answer] = lambda path: (200, {})
        """Answers a request to load full weights."""
        self.label = "default"
        """What the server calls its full weights."""
        self.paused = False
        self.corrupt = False
        """Whether the last reload failed, which leaves vLLM with a part of the weights."""
        self.control: list[str] = []
        """The routes outside /v1 that were called."""
        self.authorization: str | None = None
        """That header of the last request."""

        self._model = model
        self._closed = threading.Event()
        self._server = LoopbackServer(self._receive, port)
        self.url = self._server.url
        """The address for `policy.urls`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.close()

    def hang(self) -> NoReturn:
        """Never answer the request under way. Call it from `reply`."""
        self._closed.wait()
        raise ConnectionError

    def answer(self, path: str, body: Body) -> Answer:
        """Answer a request on any route."""
        if self.outage:
            return self.outage
        if path == "/v1/chat/completions":
            return self._chat(body)
        if path in ("/v1/completions", "/inference/v1/generate"):
            return self._score(body)
        if path == "/tokenize":
            return 200, {"tokens": [1], "count": 1, "max_model_len": self.context}
        if path == "/detokenize":
            return 200, {"prompt": self.prompt_ending}
        if path.startswith("/v1/"):
            return self._change_adapters(path, body)
        return self._control(path, body)

    def _receive(self, request: Request) -> Answer:
        self.authorization = request.headers.get("authorization")
        return self.answer(request.path, json_body(request))

    def _chat(self, body: Body) -> Answer:
        if body["model"] != self._model and body["model"] not in self.adapters:
            return error(404, f"The model `{body['model']}` does not exist.")
        if "seed" not in body and not self.paused:
            return self._with_label(self.probe)
        self.requests.append(body)
        if self.paused:
            return error(503, "Generation is paused")
        if self.corrupt:
            raise RuntimeError("a request after a failed reload would kill vLLM's engine")
        return self._with_label(self.reply(body))

    def _score(self, body: Body) -> Answer:
        if body["model"] != self._model:
            return error(404, f"The model `{body['model']}` does not exist.")
        urls = [part["url"] for part in body.get("content_parts", [])]
        tokens = self.expand(body["token_ids"], urls) if urls else body["prompt"]
        logprobs = self.score(tokens)
        if not isinstance(logprobs, list):
            return logprobs
        entries = [{token: {"logprob": one}} for token, one in zip(tokens, logprobs, strict=True)]
        scored = {"prompt_logprobs": [None, *entries[1:]], "prompt_token_ids": tokens}
        return 200, scored if urls else {"choices": [scored]}

    def _with_label(self, answer: Answer) -> Answer:
        if not isinstance(answer, tuple):
            raise TypeError(f"reply gave {answer!r}. Give completion(TEXT) or error(STATUS, TEXT)")
        status, body = answer
        if status == 200 and isinstance(body, dict):
            body["choices"][0]["weight_versions"] = [{"version": self.label}]
        return status, body

    def _change_adapters(self, path: str, body: Body) -> Answer:
        if not self.lora:
            return 404, {"detail": "Not Found"}
        if "lora_name" not in body:
            return error(400, "lora_name is required")
        name = body["lora_name"]
        if path == "/v1/unload_lora_adapter":
            if self.adapters.pop(name, None) is None:
                return error(404, f"The lora adapter '{name}' cannot be found.")
            return 200, "Success"
        if name in self.adapters:
            return error(400, "The lora adapter has already been loaded.")
        self.adapters[name] = body["lora_path"]
        return 200, "Success"

    def _control(self, path: str, body: Body) -> Answer:
        if path == "/collective_rpc" and "method" not in body:
            return error(400, "Missing 'method' in request body")
        self.control.append(path)
        if path in ("/pause", "/resume"):
            self.paused = path == "/pause"
        elif path == "/update_weight_version":
            self.label = body["new_version"]
        elif path == "/collective_rpc":
            status, reply = self.on_reload(body["kwargs"]["weights_path"])
            self.corrupt = status != 200
            return status, reply
        return 200, {"version": "0.35.0"}
