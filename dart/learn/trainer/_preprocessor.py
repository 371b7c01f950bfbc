"""Between stored samples and what the model reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from PIL.Image import DecompressionBombError

from dart.actors import Fault
from dart.agents import images_in
from dart.learn._chains import length_of
from dart.learn._requests import Tokenized
from dart.learn.trainer._samples import TrainingSample
from dart.models._chat import Chat, Turn
from dart.models._features import Picture
from dart.models._inputs import ImageMismatch, InputBuilder, ModelInputs
from dart.policy._tools import Tool, spell_out, template_fields
from dart.records import Image, Message, Sample
from dart.store import RunFolder


class Preprocessor:
    """Joins a sample's token ids with its screenshots in the run's folder."""

    def __init__(
        self,
        input_builder: InputBuilder,
        chat: Chat,
        folder: Path,
        max_length: int,
        fitting_length: int | None = None,
    ) -> None:
        self._fitting_length = fitting_length or max_length
        self._input_builder = input_builder
        self._chat = chat
        self._folder = RunFolder(folder)
        self._max_length = min(max_length, input_builder.context)

    def read(self, sample: Sample) -> ModelInputs:
        """The prompt and the reply, without the reply's last token, which predicts nothing."""
        pictures = [self.picture(image) for image in sample.images]
        return self._input_builder.read([*sample.prompt, *sample.reply[:-1]], pictures)

    def drop_unreadable(self, steps: Sequence[TrainingSample]) -> None:
        """Drop the steps whose logprobs cannot be computed as they were sampled."""
        mismatch = None
        for step in steps:
            sample = step.sample
            if length_of(sample) > self._max_length:
                step.drop_reason = "too_long"
            elif length_of(sample) > self._fitting_length:
                step.drop_reason = "out_of_memory"
            elif self._input_builder.image_token in sample.reply:
                step.drop_reason = "image_token"
            else:
                try:
                    self.read(sample)
                except ImageMismatch as error:
                    step.drop_reason = "image_mismatch"
                    mismatch = error
        sampled = [step for step in steps if step.sample.logprobs]
        if mismatch and all(step.drop_reason for step in sampled):
            raise Fault(
                f"the learner cannot read a prompt as the server did: {mismatch}. Give "
                "policy.processor and the server's --mm-processor-kwargs the same settings.",
                retryable=False,
            )

    def tokenize(
        self,
        steps: Sequence[tuple[list[Message], str]],
        template: Mapping[str, Any],
        tools: Sequence[list[Tool]],
        tool_style: str,
    ) -> Tokenized:
        """Samples from prompts and replies that no server has tokenized."""
        try:
            samples = []
            for (prompt, reply), offered in zip(steps, tools or [[]] * len(steps), strict=True):
                if self._chat.takes_tools:
                    samples.append(self._tokenize(prompt, reply, offered, template))
                else:
                    spelled = spell_out(prompt, offered, tool_style)
                    samples.append(self._tokenize(spelled, reply, [], template))
            for image in {image for sample in samples for image in sample.images}:
                self.picture(image).decode()  # now, and not in the update that draws it
        except ImageMismatch as error:
            return Tokenized([], f"{error}. Use a vision model")
        except TemplateError as error:
            return Tokenized([], f"the model's chat template refuses it ({error}). Correct it")
        except (OSError, SyntaxError, ValueError, DecompressionBombError) as error:
            return Tokenized([], f"a screenshot is unusable ({error}). Restore it")
        return Tokenized(samples)

    def _tokenize(
        self, prompt: Sequence[Message], reply: str, tools: list[Tool], template: Mapping[str, Any]
    ) -> Sample:
        turns = [self._turn(message) for message in prompt]
        prompt_ids, _ = self._chat.prompt(turns, tools or None, template)
        reply_ids = self._chat.reply(turns, reply, {**template, "tools": tools or None})
        return Sample(prompt_ids, reply_ids, images=images_in(prompt))

    def _turn(self, message: Message) -> Turn:
        parts = [self.picture(part) if isinstance(part, Image) else part for part in message.parts]
        return Turn(message.role, parts or [""], template_fields(message), message.reasoning)

    def picture(self, image: Image) -> Picture:
        """A stored screenshot, which is read only when it is needed."""
        path = self._folder.image_path(image.sha256)
        return Picture(image.sha256, (image.width, image.height), path.read_bytes)
