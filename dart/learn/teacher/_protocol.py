"""vLLM's routes for scoring given tokens: encoding a request, and decoding its answer."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct

from dart.policy import encode_image

TEXT_ROUTE = "/v1/completions"
IMAGE_ROUTE = "/inference/v1/generate"
"""The only route that takes both token ids and images. It needs --enable-scale-out."""


class _Logprob(Struct):
    logprob: float


class _Text(Struct):
    prompt: str


class _Tokenized(Struct):
    max_model_len: int


class Scored(Struct):
    """An answer on either route. Decoding it, or any part of it, may raise `ValueError`."""

    prompt_logprobs: list[Raw] | None = None
    """One entry for each token. Only the reply's are decoded, which are few beside the prompt's."""
    prompt_token_ids: list[int] | None = None
    """With every token of each image."""

    def logprobs_of(self, reply: Sequence[int], *, after: int) -> list[float]:
        """The logprobs of `reply`, which follows a prompt of `after` tokens."""
        entries = self.prompt_logprobs or []
        if len(entries) != after + len(reply):
            raise ValueError(f"{len(entries)} prompt_logprobs for {after + len(reply)} tokens")
        logprobs = []
        for token, entry in zip(reply, entries[after:], strict=True):
            candidates = msgspec.json.decode(entry, type=dict[int, _Logprob])
            if token not in candidates:
                raise ValueError(f"no logprob for the token {token}")
            logprobs.append(candidates[token].logprob)
        return logprobs


class _Answer(Scored):
    choices: list[Scored] = []
    """Where the text route puts what the other has at its top."""


def text_request(model: str, tokens: list[int]) -> list[bytes]:
    """The body for `TEXT_ROUTE`. vLLM has to generate one token, which is thrown away."""
    fields = {"model": model, "prompt": tokens, "max_tokens": 1, "prompt_logprobs": 0}
    return [msgspec.json.encode(fields)]


def image_request(
    model: str, tokens: list[int], pngs: Sequence[bytes], score_from: int | None
) -> list[bytes]:
    """The body for `IMAGE_ROUTE`. `tokens` have one placeholder for each image.

    `score_from` counts every token of each image. Without it, nothing is scored.
    """
    sampling: dict[str, object] = {"max_tokens": 1}
    if score_from is not None:
        sampling["prompt_logprobs"] = 0
        sampling["prompt_logprob_start"] = score_from - 1  # the row that predicts that token
        sampling["skip_reading_prefix_cache"] = False  # an episode's steps share their beginning
    urls = [f"data:image/png;base64,{encode_image(png).decode()}" for png in pngs]
    fields = {
        "model": model,
        "token_ids": tokens,
        "content_parts": [{"type": "image_url", "url": url} for url in urls],
        "sampling_params": sampling,
        "return_token_ids": True,
    }
    return [msgspec.json.encode(fields)]


def decode_scored(body: bytes) -> Scored:
    """Decode the answer of either route."""
    answer = msgspec.json.decode(body, type=_Answer)
    is_in_choice = answer.prompt_logprobs is None and answer.prompt_token_ids is None
    return answer.choices[0] if is_in_choice and answer.choices else answer


def decode_text(body: bytes) -> str:
    """Decode the answer of /detokenize."""
    return msgspec.json.decode(body, type=_Text).prompt


def decode_context(body: bytes) -> int:
    """The server's context length, from the answer of /tokenize."""
    return msgspec.json.decode(body, type=_Tokenized).max_model_len


def with_placeholders(
    prompt: list[int], layouts: Sequence[list[int]], placeholder: int
) -> list[int] | None:
    """`prompt` as it was before each image's placeholder was expanded into its layout.

    None if the prompt does not hold exactly those images.
    """
    tokens: list[int] = []
    end = 0
    for layout in layouts:
        start = _find(layout, prompt, end)
        if start is None:
            return None
        tokens += [*prompt[end:start], placeholder]
        end = start + len(layout)
    tokens += prompt[end:]
    return tokens if tokens.count(placeholder) == len(layouts) else None


def _find(part: list[int], tokens: list[int], start: int) -> int | None:
    for index in range(start, len(tokens) - len(part) + 1):
        if part and tokens[index] == part[0] and tokens[index : index + len(part)] == part:
            return index
    return None
