"""The part of vLLM's HTTP protocol that dart uses."""

import itertools
import random
import secrets
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import msgspec
from jinja2 import TemplateError

from dart._support.reasoning import CLOSING, OPENING
from dart._support.serving import Request, Response
from dart._support.templates import RESERVED_TEMPLATE_ARGUMENTS
from dart.actors import Fault, RemoteError
from dart.models._chat import Chat
from dart.models._inputs import ImageMismatch, InputBuilder, ModelInputs
from dart.policy._messages import ReplyMessage, WireCall
from dart.policy._tools import read_calls
from dart.policy.embedded import Start
from dart.policy.embedded._batch import Generation
from dart.policy.embedded._bodies import (
    AdapterBody,
    ChatBody,
    DetokenizeBody,
    Refusal,
    ReloadBody,
    to_turn,
)
from dart.policy.embedded._engine import AddAdapter, Engine, Job, RemoveAdapter, ReplaceWeights
from dart.records import ToolCall

MAX_BODY_MIB = 1024  # every request carries its whole window of screenshots
_JOB_TIMEOUT = 3600
_SUCCESS = Response(200, b"Success", "text/plain")
# The client lets its requests end before a reload, and the reload itself clears the caches.
_NOTHING_TO_DO = (
    "/pause",
    "/resume",
    "/update_weight_version",
    "/reset_prefix_cache",
    "/reset_encoder_cache",
)


class Routes:
    """Turns requests into the engine's jobs, and their results into responses."""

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
        self._posts: dict[str, Callable[[bytes], Awaitable[Response]]] = {
            "/v1/chat/completions": self._chat,
            "/detokenize": self._detokenize,
            "/v1/load_lora_adapter": self._load_adapter,
            "/v1/unload_lora_adapter": self._unload_adapter,
            "/collective_rpc": self._reload,
            **dict.fromkeys(_NOTHING_TO_DO, _succeed),
        }

    def guard(self, request: Request) -> Response | None:
        """Answer what needs no body: a health check, a wrong key or an unknown route."""
        if request.path == "/health":
            return _SUCCESS
        given = request.headers.get("authorization", "").encode()
        if not secrets.compare_digest(given, f"Bearer {self._start.api_key}".encode()):
            return _error(401, "Unauthorized")
        if request.path not in self._posts:
            return _error(404, "Not Found")
        if request.method != "POST":
            return _error(405, "Method Not Allowed")
        return None

    async def handle(self, request: Request) -> Response:
        """Answer a request that `guard` let through. Every failure becomes a status."""
        if request.body is None:
            return _error(413, f"The request is over the limit of {MAX_BODY_MIB} MiB.")
        try:
            return await self._posts[request.path](request.body)
        except Refusal as refusal:
            return _error(refusal.status, str(refusal))
        except (msgspec.DecodeError, ImageMismatch, TemplateError) as error:
            return _error(400, str(error))
        except (Fault, RemoteError) as error:
            return _error(500, str(error))
        except Exception as error:  # noqa: BLE001 - one request must not stop the server
            traceback.print_exc()
            return _error(500, f"{type(error).__name__}: {error}")

    async def _chat(self, body: bytes) -> Response:
        chat = msgspec.json.decode(body, type=ChatBody)
        prompt, inputs = self._read_prompt(chat)
        if chat.model != self._start.model and chat.model not in self._adapters:
            raise Refusal(404, f"The model `{chat.model}` does not exist.")
        generation = Generation(
            adapter=self._adapters.get(chat.model),
            prompt=inputs,
            max_tokens=min(chat.max_tokens, self._input_builder.context - len(prompt)),
            temperature=chat.temperature,
            stop_tokens=self._template.ends,
            rng=random.Random(chat.seed),
            has_stop_text=partial(self._has_stop_text, chat.stop) if chat.stop else None,
        )
        # A client that leaves cancels this call, and the engine then drops the generation.
        await self._engine.mailbox.call(generation, timeout=_JOB_TIMEOUT)
        choice = self._choice(chat, prompt, generation)
        reply = {"model": chat.model, "choices": [choice], "prompt_token_ids": prompt}
        return Response(200, msgspec.json.encode(reply))

    def _read_prompt(self, chat: ChatBody) -> tuple[list[int], ModelInputs]:
        turns = [to_turn(message) for message in chat.messages]
        arguments = chat.chat_template_kwargs
        if reserved := sorted(arguments.keys() & RESERVED_TEMPLATE_ARGUMENTS):
            raise Refusal(400, f"chat_template_kwargs cannot have {', '.join(reserved)}.")
        tokens, pictures = self._template.prompt(turns, chat.tools, arguments)
        if len(tokens) >= self._input_builder.context:
            raise Refusal(
                400,
                f"The prompt has {len(tokens)} tokens, "
                f"and the model's maximum context length is {self._input_builder.context}.",
            )
        return tokens, self._input_builder.read(tokens, pictures)

    def _choice(
        self, chat: ChatBody, prompt: list[int], generation: Generation
    ) -> dict[str, object]:
        text = _before_first(chat.stop, self._text(generation.tokens))
        calls: list[ToolCall] = []
        if chat.tools and chat.tool_choice == "auto":
            text = self._with_open_thought(prompt, text)
            seed = generation.rng.getrandbits(48)
            text, calls = read_calls(text, self._start.tool_parser, seed, chat.tools)
        spell = self._template.tokenizer.decode
        logprobs = [
            {"token": f"token_id:{token}", "logprob": logprob, "bytes": [*spell([token]).encode()]}
            for token, logprob in zip(generation.tokens, generation.logprobs, strict=True)
        ]
        return {
            "index": 0,
            "message": ReplyMessage(content=text, tool_calls=[WireCall.of(call) for call in calls]),
            "finish_reason": "tool_calls" if calls else generation.finish_reason,
            "token_ids": generation.tokens,
            "logprobs": {"content": logprobs},
        }

    def _with_open_thought(self, prompt: list[int], text: str) -> str:
        """Show that a reply has never left the think block which its prompt opened."""
        is_opened = self._template.tokenizer.decode(prompt[-10:]).rstrip().endswith(OPENING)
        return f"{OPENING}\n{text}" if is_opened and CLOSING not in text else text

    async def _detokenize(self, body: bytes) -> Response:
        tokens = msgspec.json.decode(body, type=DetokenizeBody).tokens
        return Response(
            200, msgspec.json.encode({"prompt": self._template.tokenizer.decode(tokens)})
        )

    def _has_stop_text(self, stops: list[str], tokens: list[int]) -> bool:
        text = self._text(tokens)
        return any(stop in text for stop in stops)

    def _text(self, tokens: list[int]) -> str:
        shown = tokens[:-1] if tokens and tokens[-1] in self._template.ends else tokens
        return str(self._template.tokenizer.decode(shown, skip_special_tokens=True))

    async def _load_adapter(self, body: bytes) -> Response:
        lora = msgspec.json.decode(body, type=AdapterBody)
        if lora.lora_name in self._adapters:
            raise Refusal(400, f"The adapter '{lora.lora_name}' has already been loaded.")
        # PEFT would take any other path for the name of something to download, or unpickle it.
        if not await (anyio.Path(lora.lora_path) / "adapter_model.safetensors").is_file():
            raise Refusal(404, f"No adapter found for {lora.lora_path}.")
        adapter = f"adapter{next(self._numbers)}x"
        await self._change_weights(AddAdapter(adapter, lora.lora_path))
        self._adapters[lora.lora_name] = adapter
        return _SUCCESS

    async def _unload_adapter(self, body: bytes) -> Response:
        name = msgspec.json.decode(body, type=AdapterBody).lora_name
        if name not in self._adapters:
            raise Refusal(404, f"The adapter '{name}' cannot be found.")
        job = RemoveAdapter(self._adapters.pop(name))
        with anyio.CancelScope(shield=True):  # its name is gone, so nobody could ask again
            await self._engine.mailbox.cast(job, timeout=_JOB_TIMEOUT)
        return _SUCCESS

    async def _reload(self, body: bytes) -> Response:
        path = msgspec.json.decode(body, type=ReloadBody).kwargs.weights_path
        await self._change_weights(ReplaceWeights(path))
        return _SUCCESS

    async def _change_weights(self, job: Job) -> None:
        """Wait for the job even if the client leaves, since the engine does it regardless."""
        with anyio.CancelScope(shield=True):
            await self._engine.mailbox.call(job, timeout=_JOB_TIMEOUT)


def _before_first(stops: list[str], text: str) -> str:
    """Cut `text` where the first of `stops` begins."""
    starts = [text.index(stop) for stop in stops if stop in text]
    return text[: min(starts, default=len(text))]


async def _succeed(body: bytes) -> Response:
    return _SUCCESS


def _error(status: int, message: str) -> Response:
    return Response(status, msgspec.json.encode({"error": {"message": message, "code": status}}))
