"""Made-up steps, on which a model's fast paths are compared with plain transformers."""

import hashlib
import io
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import PIL.Image
import torch
from torch import Tensor

from dart._support.blame import PluginError
from dart.actors import Fault
from dart.models._agreement import reason_of, tolerance_for
from dart.models._family import ModelFamily
from dart.models._features import Picture
from dart.models._inputs import InputBuilder, ModelInputs, layout_of

_REPLY_TOKENS = 8
_LONGEST_WINDOW = 8192
_IMAGE_SIZES = ((256, 64), (64, 128))
"""They are narrow, so that a model that cuts images into tiles makes few."""
_LEAST_SPREAD = 0.1
_ALWAYS_RAISED = (PluginError, torch.OutOfMemoryError, MemoryError)


@dataclass(frozen=True)
class Probe:
    """A prompt and its reply."""

    prompt: list[int]
    reply: list[int]
    pictures: Sequence[Picture] = ()

    def read(self, input_builder: InputBuilder) -> ModelInputs:
        """The prompt and the reply, without the reply's last token, which predicts nothing."""
        return input_builder.read([*self.prompt, *self.reply[:-1]], self.pictures)


def make_probes(input_builder: InputBuilder) -> list[Probe]:
    """Steps that branch, that extend each other, that show images, and that outrun a window."""
    rng = random.Random(0)
    words = _ordinary_tokens(input_builder)

    def step(opening: list[int], more: int, pictures: Sequence[Picture] = ()) -> Probe:
        prompt = opening + rng.choices(words, k=more)
        return Probe(prompt, rng.choices(words, k=_REPLY_TOKENS), pictures)

    opening = rng.choices(words, k=3)
    probes = [step(opening, more) for more in (1, 2, 3)]
    probes.append(step(probes[0].prompt + probes[0].reply, 2))

    if input_builder.image_token is not None:
        # Images are slow. Only the plain path depends on how several are put together.
        sizes = _IMAGE_SIZES[:1] if input_builder.features else _IMAGE_SIZES
        pictures: list[Picture] = []
        history = opening
        for size in sizes:
            pictures = [*pictures, _noise(size)]
            probes.append(step(history + layout_of(input_builder.family, size).tokens, 2, pictures))
            history = probes[-1].prompt + probes[-1].reply

    limits = input_builder.limits
    past_window = limits.window + max(limits.window // 4, 16)
    if limits.window <= _LONGEST_WINDOW and past_window + 2 * _REPLY_TOKENS < limits.rope:
        probes.append(step(opening, past_window))
    return probes


def flaw_of(
    fast: Callable[[], Sequence[Tensor]], expected: Sequence[Tensor], dtype: torch.dtype
) -> str:
    """How the logprobs that `fast` gives for each probe are wrong. Empty if they are right."""
    try:
        pairs = zip(fast(), expected, strict=True)
        # A mean, since in 16 bits a single token may be routed to another expert.
        gap = float(torch.stack([(found - plain).abs().mean() for found, plain in pairs]).max())
    except _ALWAYS_RAISED:
        raise
    except Exception as exception:  # noqa: BLE001 - the plain path still works
        return f"it failed with {reason_of(exception)}"
    # Rounding errors grow with the logits, for which the logprobs' spread stands.
    spread = max(float(torch.cat(list(expected)).std()), _LEAST_SPREAD)
    if gap <= tolerance_for(dtype) * spread:
        return ""
    return f"its logprobs differ from plain transformers by {gap:.1e}"


@contextmanager
def refusing(family: ModelFamily, what: str) -> Iterator[None]:
    """Turn any failure of `what`, for which there is no slower way, into one sentence."""
    try:
        yield
    except (Fault, *_ALWAYS_RAISED):
        raise
    except Exception as exception:
        raise refusal(family, f"{what} failed with {reason_of(exception)}") from exception


def refusal(family: ModelFamily, reason: str) -> Fault:
    """The error for a model that dart cannot use."""
    return Fault(
        f"policy.model is a {family.config.model_type} model, which dart cannot use, as {reason}.",
        retryable=False,
    )


def _ordinary_tokens(input_builder: InputBuilder) -> list[int]:
    """Token ids to which the model's config gives no meaning."""
    config = input_builder.family.config
    text = config.get_text_config()
    settings = [*config.to_dict().items(), *text.to_dict().items()]
    marks = [value for name, value in settings if name.endswith(("_token_id", "_token_index"))]
    marks.append(input_builder.image_token)
    return [token for token in range(min(text.vocab_size, 1000)) if token not in marks]


def _noise(size: tuple[int, int]) -> Picture:
    colours = PIL.Image.frombytes("RGB", (8, 8), random.Random(size[0]).randbytes(3 * 8 * 8))
    file = io.BytesIO()
    colours.resize(size).save(file, "PNG")
    return Picture(hashlib.sha256(file.getvalue()).hexdigest(), size, file.getvalue)
