"""The settings of what scores an episode after it was played: your functions, and a judge."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from dart.config._section import Count, Name, NonNegative, Positive, Section


class RewardConfig(Section, frozen=True, kw_only=True):
    """Your own functions that [change rewards](rewards.md) after episodes were played."""

    episode: str = ""
    """A `module:function` that gets a played episode and returns its reward."""
    group: str = ""
    """A `module:function` that gets a training group's episodes and returns a reward for each."""
    timeout: Positive = 300
    """Seconds that one call of either function may take."""
    options: dict[str, Any] = field(default_factory=dict)
    """Free-form settings for these functions. A function gets them if it has a parameter called
    `options`."""


class JudgeConfig(Section, frozen=True, kw_only=True):
    """A model that [scores episodes](rewards.md) by a rubric. The section is optional."""

    model: Name
    """The name that the judge's server knows it by."""
    url: Name
    """The address of an OpenAI-compatible server, such as `http://127.0.0.1:8001/v1`."""
    api_key: str = ""
    """The API key of the judge's server."""
    rubric: str = ""
    """What the judge is to reward, in words."""
    rubric_file: Path | None = None
    """A text file that holds the rubric, in place of `rubric`."""
    max_score: Positive = 10
    """The judge gives a score from 0 to this, which dart scales to between 0 and 1."""
    weight: NonNegative = 1
    """The weight of the judge's scaled score in the reward."""
    score_weight: NonNegative = 0
    """The weight in the reward of the score that the environment or your agent gave."""
    max_images: Annotated[int, Meta(ge=0, le=1000)] = 5
    """The judge is shown the episode's last screenshots, up to this many."""
    max_tokens: Count = 2000
    """The most tokens in the judge's answer."""
    options: dict[str, Any] = field(default_factory=dict)
    """More fields for each request, such as `{ temperature = 0 }`."""
    max_attempts: Count = 10
    """How many requests about one episode may fail before that is a fault. Failures while the
    judge's server is down are not counted."""
    max_concurrent: Count = 16
    """The most requests to the judge at once."""
    timeout: Positive = 300
    """Seconds that one request may take."""
