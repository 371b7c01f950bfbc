"""How the policy reads token ids and images, and the refusal of a teacher that does otherwise."""

from functools import cached_property
from typing import Any

import transformers

from dart.actors import Fault
from dart.learn._requests import DescribePolicy, PolicyTokens
from dart.models import ModelFamily, VisionFamily
from dart.models._inputs import layout_of
from dart.models._load import find_family


class PolicyReader:
    """The policy's tokenizer and image processor, without its weights."""

    def __init__(self, request: DescribePolicy) -> None:
        self.load = load = request.load
        self.family = find_family(load.model, load.image_settings, load.family, load.config_file)
        self._screen_size = request.screen_size
        self._tokenizer = _tokenizer_of(self.family)

    def describe(self) -> PolicyTokens:
        """What the coordinator needs to check a teacher's servers, and to ask them."""
        count = max(self._vocabulary.values()) + 1
        tokens = PolicyTokens(count, self._tokenizer.decode(list(range(count))))
        if isinstance(self.family, VisionFamily):
            tokens.image_token = self.family.image_token
            tokens.placeholder = self.family.placeholder
            if self._screen_size:
                tokens.screenshot = layout_of(self.family, self._screen_size).tokens
        return tokens

    def require_fit(self, teacher: ModelFamily, name: str) -> None:
        """Refuse a teacher that would misread the policy's ids. It may know more tokens."""
        theirs = _tokenizer_of(teacher).get_vocab()
        differing = [token for token, id in self._vocabulary.items() if theirs.get(token) != id]
        if differing:
            first = min(differing, key=self._vocabulary.__getitem__)
            raise _refusal(
                f"{name} has another tokenizer than {self.load.model}: {len(differing)} of "
                f"{len(self._vocabulary)} tokens are missing or have other ids, such as {first!r}"
            )
        if self._screen_size and isinstance(self.family, VisionFamily):
            self.require_same_layout(teacher, name, self._screen_size)

    def require_same_layout(self, teacher: ModelFamily, name: str, size: tuple[int, int]) -> None:
        """Refuse a teacher that does not make the policy's tokens of an image of this size."""
        if not isinstance(teacher, VisionFamily):
            raise _refusal(f"{name} takes only text, and the run's prompts have images")
        ours = layout_of(self.family, size)
        theirs = layout_of(teacher, size)
        if theirs != ours:
            raise _refusal(
                f"{name} lays out an image of {size[0]} by {size[1]} pixels otherwise than "
                f"{self.load.model}: in {len(theirs.tokens)} tokens, against {len(ours.tokens)}"
            )

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())


def _tokenizer_of(family: ModelFamily) -> Any:
    return transformers.AutoTokenizer.from_pretrained(family.name)


def _refusal(problem: str) -> Fault:
    return Fault(
        f"the teacher {problem}. Set teacher.model to a model of the policy's family.",
        boundary="teacher",
        retryable=False,
    )
