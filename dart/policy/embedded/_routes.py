"""The part of vLLM's HTTP protocol that dart uses."""

import itertools
import random
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

import anyio
import msgspec
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from dart.actors import Fault, RemoteError
from dart.policy.embedded import Start
from dart.policy.embedded._batch import Generation
from dart.policy.embedded._engine import AddAdapter, Engine, Job, RemoveAdapter

_JOB_TIMEOUT = 3600
_Zero = Annotated[float, Meta(ge=0, le=0)]
_One = Annotated[float, Meta(ge=1, le=1)]
Handler = Callable[[Request], Awaitable[Response]]


class _Text(Struct):
    type: Literal["text"]
    text: str


class _Message(Struct):
    role: str
    content: str | list[_Text]


class _Chat(Struct):
    model: str
    messages: Annotated[list[_Message], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] = 512
    temperature: Annotated[float, Meta(ge=0)] = 1
    seed: int | None = None
    # What it cannot do is refused, not ignored.
    n: Literal[1] = 1
    top_k: Literal[-1, 0] = -1
    top_p: _One = 1
    min_p: _Zero = 0
    repetition_penalty: _One = 1
    frequency_penalty: _Zero = 0
    presence_penalty: _Zero = 0


class _Lora(Struct):
    lora_name: str
    lora_path: str = ""


class Routes:
    def __init__(self, start: Start, engine: Engine, model: Any, tokenizer: Any) -> None:
        self._start = start
        self._engine = engine
        self._tokenizer = tokenizer
        self._context: int = getattr(model.config, "max_position_embeddings", 4096)
        ends = model.generation_config.eos_token_id
        self._stop_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._adapters: dict[str, str] = {}
        """From a served name to one that is safe as a torch module's name."""
        self._numbers = itertools.count()

    def app(self) -> Starlette:
        posts = {
            "/v1/chat/completions": self._chat,
            "/v1/load_lora_adapter": self._load,
            "/v1/unload_lora_adapter": self._unload,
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
            except msgspec.DecodeError as error:
                return _error(400, str(error))
            except (Fault, RemoteError) as error:
                return _error(500, str(error))

        return guarded

    async def _chat(self, request: Request) -> Response:
        chat = msgspec.json.decode(await request.body(), type=_Chat)
        prompt = self._tokenize(chat.messages)
        if chat.model != self._start.model and chat.model not in self._adapters:
            raise HTTPException(404, f"The model `{chat.model}` does not exist.")
        row = Generation(
            self._adapters.get(chat.model),
            prompt,
            min(chat.max_tokens, self._context - len(prompt)),
            chat.temperature,
            self._stop_tokens,
            random.Random(chat.seed),
        )
        await self._run_while_connected(row, request)
        shown = row.tokens[:-1] if row.finish_reason == "stop" else row.tokens
        text = self._tokenizer.decode(shown, skip_special_tokens=True)
        logprobs = [
            {"token": f"token_id:{token}", "logprob": logprob}
            for token, logprob in zip(row.tokens, row.logprobs, strict=False)
        ]
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text},
            "finish_reason": row.finish_reason or "abort",
            "token_ids": row.tokens,
            "logprobs": {"content": logprobs},
        }
        return JSONResponse({"model": chat.model, "choices": [choice], "prompt_token_ids": prompt})

    def _tokenize(self, messages: list[_Message]) -> list[int]:
        turns = [
            {
                "role": message.role,
                "content": message.content
                if isinstance(message.content, str)
                else "\n".join(part.text for part in message.content),
            }
            for message in messages
        ]
        prompt: list[int] = self._tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_dict=False
        )
        if len(prompt) >= self._context:
            raise HTTPException(
                400,
                f"The prompt has {len(prompt)} tokens, "
                f"and the model's maximum context length is {self._context}.",
            )
        return prompt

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
        lora = msgspec.json.decode(await request.body(), type=_Lora)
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
        name = msgspec.json.decode(await request.body(), type=_Lora).lora_name
        if name not in self._adapters:
            raise HTTPException(404, f"The adapter '{name}' cannot be found.")
        job = RemoveAdapter(self._adapters.pop(name))
        await self._engine.mailbox.cast(job, timeout=_JOB_TIMEOUT)
        return PlainTextResponse("Success")


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message, "code": status}}, status)
