"""Plays a row by asking the policy once, with no server or client in between."""

from functools import partial

from dart._support.reasoning import with_reasoning
from dart._support.runtime import runtime
from dart.config import Config, folder_of
from dart.gateway._images import ImageCache
from dart.gateway._requests import to_message
from dart.gateway._table_player import TablePlayer
from dart.gateway.chat._prompt import has_images, read_prompt, text_of
from dart.gateway.dialects import is_cut
from dart.policy import encode_image
from dart.records import Message, Observation
from dart.rollout import RolloutContext
from dart.store import RunFolder
from dart.tasks import Row

_TOOL_AGENT = (
    "The table has rows for verl's tool agent. Each gets one reply, and no tools. For an agent "
    "with tools, name your own in agent.kind."
)


class ChatPlayer(TablePlayer):
    """Sends a row's `prompt`, and gives the reply to `agent.reward`."""

    def __init__(self, config: Config) -> None:
        self._folder = folder_of(config)
        """Where the paths of images start."""
        super().__init__(config)
        if any(task.data.get("agent_name") == "tool_agent" for task in self._tasks):
            self._table_notes.append(_TOOL_AGENT)

    def __str__(self) -> str:
        return "One reply to each row's prompt"

    async def play(self, rollout: RolloutContext) -> None:
        """Sample one reply and score it, also if it was cut at the token limit."""
        row = rollout.task.data
        rollout.mark("opened")
        opened = runtime().now()
        read = partial(self._read, row)
        # Images are decoded and stored, which would block the event loop.
        prompt, images = await runtime().on_disk(read) if has_images(row) else read()
        seed = rollout.seed_for(0)
        call = await rollout.session.sample(prompt, images, seed, rollout.temperature)
        step = call.to_step(prompt, observed_at=opened)
        rollout.add(step)
        rollout.mark("scoring")
        if self._scorer:
            # verl decodes the whole reply, and its rewards often look for the think block.
            score = await self._scorer.score(row, with_reasoning(step.reply, step.reasoning))
        else:
            score = self._no_score()
        rollout.score("max_tokens" if is_cut(step) else "finished", score)

    async def example_observation(self) -> Observation:
        """Return the text of the longest prompt."""
        return Observation(max((text_of(task.data) for task in self._tasks), key=len))

    def _read(self, row: Row) -> tuple[list[Message], dict[str, bytes]]:
        """Return the row's prompt, and its images as the model server takes them."""
        cache = ImageCache(RunFolder(self.config.run.dir), self.config.policy.max_pixels)
        pngs: dict[str, bytes] = {}
        prompt = [to_message(one, cache, pngs) for one in read_prompt(row, self._folder)]
        return prompt, {name: encode_image(png) for name, png in pngs.items()}

    def _check_row(self, row: Row) -> None:
        read_prompt(row, self._folder)
        super()._check_row(row)

    def _goes_by_source(self) -> bool:
        return True
