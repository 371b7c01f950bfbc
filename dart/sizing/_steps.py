"""How many tokens a config's steps have, going by its screen and its window of screenshots."""

from collections.abc import Sequence
from dataclasses import dataclass

from dart.config import AgentConfig, Config, needs_of
from dart.sizing._size import ModelSize

_OPENING_TOKENS = 400
_TYPICAL_REPLY_TOKENS = 110
"""As UI-TARS replies on OSWorld."""


@dataclass(frozen=True)
class StepTokens:
    """The tokens of an average step, and of the longest."""

    image: int
    reply: int
    longest: int
    """A step's most, with a full window and replies of `policy.max_tokens`."""
    prompt: float
    """The mean length of a step."""
    computed: float
    """The mean of a step's tokens that do not lie in the step before it."""
    context: float
    """The mean number of tokens that one of those attends to."""


def step_tokens(config: Config, size: ModelSize, lengths: Sequence[int]) -> StepTokens | None:
    """For episodes with these numbers of steps. None unless the screen's size is declared."""
    screen = needs_of(config).screen_size
    if not (screen and config.uses_screenshots):
        return None
    pixels = min(screen[0] * screen[1], config.policy.max_pixels)
    image = round(pixels / size.token_side**2)
    reply = min(_TYPICAL_REPLY_TOKENS, config.policy.max_tokens)

    prompts = []
    chains = []
    for length in lengths:
        shown = _images_shown(config.agent, length)
        for step, count in enumerate(shown, 1):
            prompts.append(_OPENING_TOKENS + count * image + step * reply)
            if count == config.agent.max_images or step == length:
                chains.append(prompts[-1])
    most_steps = config.rollout.max_steps
    longest_replies = min(most_steps, config.agent.max_texts + 1) * config.policy.max_tokens
    most_images = min(most_steps, config.agent.max_images)
    return StepTokens(
        image=image,
        reply=reply,
        longest=_OPENING_TOKENS + most_images * image + longest_replies,
        prompt=sum(prompts) / len(prompts),
        computed=sum(chains) / len(prompts),
        context=sum(length**2 / 2 for length in chains) / sum(chains),
    )


def _images_shown(agent: AgentConfig, steps: int) -> list[int]:
    """How many screenshots each step of an episode shows."""
    shown = [1]
    while len(shown) < steps:
        dropped = agent.drop_images if shown[-1] == agent.max_images else 0
        shown.append(shown[-1] + 1 - dropped)
    return shown
