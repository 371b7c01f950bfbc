"""One vLLM server as a teacher: asking it for the logprobs of given tokens, and examining it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import httpx

from dart._support.images import plain_png
from dart._support.runtime import runtime
from dart.actors import Fault
from dart.config import Config
from dart.learn._requests import PolicyTokens, TeacherScore
from dart.learn.teacher._protocol import (
    IMAGE_ROUTE,
    TEXT_ROUTE,
    Scored,
    decode_context,
    decode_scored,
    decode_text,
    image_request,
    text_request,
    with_placeholders,
)
from dart.policy import ContextFull
from dart.policy._server_client import Refused, ServerClient
from dart.records import Sample
from dart.store import RunFolder

_RULED_OUT = -9999
_ROUNDING = 1e-3
_Size = tuple[int, int]


class TeacherServer:
    """It is sent the policy's own token ids, so its chat template plays no part."""

    def __init__(
        self, url: str, config: Config, policy: PolicyTokens, screen_size: _Size | None
    ) -> None:
        teacher = config.teacher
        assert teacher is not None
        self._client = ServerClient(url, teacher.api_key, teacher.timeout, section="teacher")
        self.url = self._client.url
        self._config = config
        self._model = teacher.model
        self._policy = policy
        self._screen_size = screen_size
        self._folder = RunFolder(config.run.dir)
        self._context = 0
        self._layouts: dict[_Size, list[int]] = {}
        """The tokens that the server makes of an image of each size."""

    async def examine(self, client: httpx.AsyncClient) -> None:
        """Raise unless it reads tokens and screenshots as the policy does, and scores them."""
        self._layouts = {}
        await self._require_same_tokenizer(client)
        body = await self._client.post(client, "/tokenize", model=self._model, prompt="Hi")
        with self._reading():
            self._context = decode_context(body)
        tokens = list(range(min(self._policy.count, 4)))
        if self._policy.image_token in tokens:
            tokens.remove(self._policy.image_token)
        logprobs = await self._score_text(client, tokens[:1], tokens[1:])
        if max(logprobs) <= _RULED_OUT:
            raise self._unfit("rules out every token. See its log.")
        if self._screen_size and self._policy.screenshot:
            await self._require_same_screenshots(client, self._screen_size)

    async def score(self, client: httpx.AsyncClient, sample: Sample) -> TeacherScore:
        """The logprobs of the sample's reply, or why it has none."""
        if len(sample.prompt) + len(sample.reply) >= self._context:  # it generates one more token
            return "too_long_for_teacher"
        try:
            if sample.images and self._policy.placeholder is not None:
                return await self._score_with_images(client, sample)
            return await self._score_text(client, list(sample.prompt), sample.reply)
        except ContextFull:  # it was restarted with a shorter context
            return "too_long_for_teacher"

    async def _score_text(
        self, client: httpx.AsyncClient, prompt: list[int], reply: list[int]
    ) -> list[float]:
        body = await self._client.send(
            client, TEXT_ROUTE, text_request(self._model, prompt + reply)
        )
        return self._logprobs(self._decode(body), prompt, reply)

    async def _score_with_images(self, client: httpx.AsyncClient, sample: Sample) -> TeacherScore:
        assert self._policy.placeholder is not None
        prompt = list(sample.prompt)
        layouts = [await self._layout(client, (one.width, one.height)) for one in sample.images]
        short = with_placeholders(prompt, layouts, self._policy.placeholder)
        if short is None:
            return "image_mismatch"
        paths = [self._folder.image_path(image.sha256) for image in sample.images]
        pngs = await runtime().on_disk(lambda: [path.read_bytes() for path in paths])
        scored = await self._ask_with_images(client, short + sample.reply, pngs, len(prompt))
        if scored.prompt_token_ids != prompt + sample.reply:
            return "image_mismatch"
        return self._logprobs(scored, prompt, sample.reply)

    async def _layout(self, client: httpx.AsyncClient, size: _Size) -> list[int]:
        if size not in self._layouts:
            self._layouts[size] = await self._expand(client, size, 1)
        return self._layouts[size]

    async def _expand(self, client: httpx.AsyncClient, size: _Size, count: int) -> list[int]:
        """The tokens that the server makes of `count` images in a row."""
        assert self._policy.placeholder is not None
        pngs = [await runtime().on_disk(lambda: plain_png(*size))] * count
        try:
            scored = await self._ask_with_images(client, [self._policy.placeholder] * count, pngs)
        except Refused as refusal:
            if refusal.retryable:
                raise
            raise self._unfit(
                f"does not take the run's images: {str(refusal).rstrip('.')}. Serve a vision model "
                f"with --enable-scale-out, and let --limit-mm-per-prompt allow {count}."
            ) from None
        return scored.prompt_token_ids or []

    async def _ask_with_images(
        self,
        client: httpx.AsyncClient,
        tokens: list[int],
        pngs: Sequence[bytes],
        score_from: int | None = None,
    ) -> Scored:
        request = image_request(self._model, tokens, pngs, score_from)
        return self._decode(await self._client.send(client, IMAGE_ROUTE, request))

    async def _require_same_tokenizer(self, client: httpx.AsyncClient) -> None:
        """It decodes every id of the policy's. Libraries differ in where they then put spaces."""
        tokens = list(range(self._policy.count))
        body = await self._client.post(client, "/detokenize", model=self._model, tokens=tokens)
        with self._reading():
            theirs = decode_text(body).replace(" ", "")
        ours = self._policy.text.replace(" ", "")
        if theirs != ours:
            at = next(n for n, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)
            raise self._unfit(
                f"has another tokenizer than {self._config.policy.model}: it reads "
                f"{theirs[at : at + 20]!r} in the ids of {ours[at : at + 20]!r}. "
                "Serve a model of the policy's family."
            )

    async def _require_same_screenshots(self, client: httpx.AsyncClient, size: _Size) -> None:
        config = self._config
        count = min(config.agent.max_images, config.rollout.max_steps)
        try:
            tokens = await self._expand(client, size, count)
        except ContextFull:
            raise self._unfit(
                f"has no room for the images of a prompt ({count}). Raise its --max-model-len."
            ) from None
        if tokens != self._policy.screenshot * count:
            raise self._unfit(
                f"lays out an image of {size[0]} by {size[1]} pixels otherwise than "
                f"{config.policy.model}: in {len(tokens) // count} tokens, against "
                f"{len(self._policy.screenshot)}. Serve a model of the policy's family, with "
                f"--mm-processor-kwargs '{json.dumps(config.image_settings)}'."
            )

    def _decode(self, body: bytes) -> Scored:
        with self._reading():
            return decode_scored(body)

    def _logprobs(self, scored: Scored, prompt: list[int], reply: list[int]) -> list[float]:
        with self._reading():
            logprobs = scored.logprobs_of(reply, after=len(prompt))
        if max(logprobs) > _ROUNDING:
            raise self._unfit("returns logits for logprobs. Start it without --logprobs-mode.")
        return logprobs

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            message = f"{self._client} gave an unusable answer ({error})"
            raise Fault(message, boundary="teacher") from None

    def _unfit(self, problem: str) -> Fault:
        return Fault(f"{self._client} {problem}", boundary="teacher", retryable=False)
