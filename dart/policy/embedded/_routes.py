"""The part of vLLM's HTTP protocol that dart uses."""

import itertools
import random
import secrets
from collections.abc import Awaitable, Callable

import anyio
import msgspec
from jinja2 import TemplateError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from dart.actors import Fault, RemoteError
from dart.models._chat import Chat
from dart.models._inputs import ImageMismatch, InputBuilder, ModelInputs
from dart.policy._messages import WireCall
from dart.policy._tools import read_calls
from dart.policy.embedded import Start
from dart.policy.embedded._batch import Generation
from dart.policy.embedded._bodies import Completion, Lora, Reload
from dart.policy.embedded._engine import AddAdapter, Engine, Job, RemoveAdapter, ReplaceWeights
from dart.records import ToolCall

_JOB_TIMEOUT = 3600
# The client lets its requests end before a reload, and the reload itself clears the caches.
_NOTHING_TO_DO = "pause resume update_weight_version reset_prefix_cache reset_encoder_cache"
Handler = Callable[[Request], Awaitable[Response]]


class Routes:
    def __init__(
        self, start: Start, engine: Engine, input_builder: InputBuilder, template: Chat
    ) -> None:
        self._start = start
        self._engine = engine
        self._input_builder = input_builder
        self._template = template
        self._adapters: dict[str, str] = {}
        """From a served name to one that is safe as a torch module's name."""
        self._numbers = itertools.count()

    def app(self) -> Starlette:
        posts: dict[str, Handler] = {
            "/v1/chat/completions": self._chat,
            "/v1/load_lora_adapter": self._load,
            "/v1/unload_lora_adapter": self._unload,
            "/collective_rpc": self._reload,
            **{f"/{name}": _succeed for name in _NOTHING_TO_DO.split()},
        }
        routes = [Route(path, self._guard(post), methods=["POST"]) for path, post in posts.items()]
        return Starlette(routes=[*routes, Route("/health", Response())])

    def _guard(self, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            given = request.headers.get("authorization", "").encode()
            if not secrets.compare_digest(given, f"Bearer {self._start.api_key}".encode()):
                return _error(401, "Unauthorized")
            try:
                return await handler(request)
            except HTTPException as error:
                return _error(error.status_code, error.detail)
            except (msgspec.DecodeError, ImageMismatch, TemplateError) as error:
                return _error(400, str(error))
            except (Fault, RemoteError) as error:
                return _error(500, str(error))

        return guarded

    async def _chat(self, request: Request) -> Response:
        chat = msgspec.json.decode(await request.body(), type=Completion)
        prompt, inputs = self._read(chat)
        if chat.model != self._start.model and chat.model not in self._adapters:
            raise HTTPException(404, f"The model `{chat.model}` does not exist.")
        row = Generation(
            self._adapters.get(chat.model),
            inputs,
            min(chat.max_tokens, self._input_builder.context - len(prompt)),
            chat.temperature,
            self._template.ends,
            random.Random(chat.seed),
            (lambda tokens: any(map(self._text(tokens).count, chat.stop))) if chat.stop else None,
        )
        await self._run_while_connected(row, request)
        text, calls = self._text(row.tokens), list[ToolCall]()
        text = text[: min((text.index(stop) for stop in chat.stop if stop in text), default=None)]
        if chat.tools and chat.tool_choice == "auto" and row.finish_reason:
            text, calls = read_calls(text, self._start.tool_parser, row.rng.getrandbits(48))
        wire_calls = msgspec.to_builtins([*map(WireCall.of, calls)])
        spell = self._template.tokenizer.decode
        logprobs = [
            {"token": f"token_id:{token}", "logprob": logprob, "bytes": [*spell([token]).encode()]}
            for token, logprob in zip(row.tokens, row.logprobs, strict=False)
        ]
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text, "tool_calls": wire_calls},
            "finish_reason": "tool_calls" if calls else row.finish_reason or "abort",
            "token_ids": row.tokens,
            "logprobs": {"content": logprobs},
        }
        return JSONResponse({"model": chat.model, "choices": [choice], "prompt_token_ids": prompt})

    def _text(self, tokens: list[int]) -> str:
        shown = tokens[:-1] if tokens and tokens[-1] in self._template.ends else tokens
        return str(self._template.tokenizer.decode(shown, skip_special_tokens=True))

    def _read(self, completion: Completion) -> tuple[list[int], ModelInputs]:
        turns = [message.turn() for message in completion.messages]
        tokens, pictures = self._template.prompt(turns, completion.tools)
        if len(tokens) >= self._input_builder.context:
            raise HTTPException(
                400,
                f"The prompt has {len(tokens)} tokens, "
                f"and the model's maximum context length is {self._input_builder.context}.",
            )
        return tokens, self._input_builder.read(tokens, pictures)

    async def _run_while_connected(self, job: Job, request: Request) -> None:
        async def watch() -> None:
            await request.receive()  # after the body, only a disconnect can come
            scope.cancel()

        failure = None
        async with anyio.create_task_group() as tasks:
            scope = tasks.cancel_scope
            tasks.start_soon(watch)
            try:
                await self._engine.mailbox.call(job, timeout=_JOB_TIMEOUT)
            except (Fault, RemoteError) as error:
                failure = error  # raised outside the group, which would wrap it
            scope.cancel()
        if failure:
            raise failure

    async def _load(self, request: Request) -> Response:
        lora = msgspec.json.decode(await request.body(), type=Lora)
        if lora.lora_name in self._adapters:
            raise HTTPException(400, f"The adapter '{lora.lora_name}' has already been loaded.")
        # PEFT would take any other path for the name of something to download, or unpickle it.
        if not await (anyio.Path(lora.lora_path) / "adapter_model.safetensors").is_file():
            raise HTTPException(404, f"No adapter found for {lora.lora_path}.")
        adapter = f"adapter{next(self._numbers)}x"
        await self._engine.mailbox.call(AddAdapter(adapter, lora.lora_path), timeout=_JOB_TIMEOUT)
        self._adapters[lora.lora_name] = adapter
        return PlainTextResponse("Success")

    async def _unload(self, request: Request) -> Response:
        name = msgspec.json.decode(await request.body(), type=Lora).lora_name
        if name not in self._adapters:
            raise HTTPException(404, f"The adapter '{name}' cannot be found.")
        job = RemoveAdapter(self._adapters.pop(name))
        await self._engine.mailbox.cast(job, timeout=_JOB_TIMEOUT)
        return PlainTextResponse("Success")

    async def _reload(self, request: Request) -> Response:
        name = msgspec.json.decode(await request.body(), type=Reload).kwargs.weights_path
        await self._engine.mailbox.call(ReplaceWeights(name), timeout=_JOB_TIMEOUT)
        return PlainTextResponse("Success")


async def _succeed(_: Request) -> Response:
    return PlainTextResponse("Success")


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message, "code": status}}, status)
