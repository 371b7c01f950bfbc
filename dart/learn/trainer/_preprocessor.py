"""Between stored samples and what the model reads."""

from collections.abc import Sequence
from pathlib import Path

from PIL.Image import DecompressionBombError

from dart.actors import Fault
from dart.agents import images_in
from dart.learn._requests import Tokenized
from dart.learn.trainer._policy_model import PolicyModel
from dart.learn.trainer._samples import TrainingSample
from dart.models import ImageMismatch, ModelInputs, Picture, Turn
from dart.records import Image, Message, Sample
from dart.store import RunFolder


class Preprocessor:
    def __init__(self, policy_model: PolicyModel, folder: Path, max_length: int) -> None:
        self._input_builder, self._chat = policy_model.input_builder, policy_model.chat
        self._folder = RunFolder(folder)
        self._max_length = min(max_length, policy_model.input_builder.context)

    def read(self, sample: Sample) -> ModelInputs:
        """The reply's last token predicts nothing."""
        pictures = [self._picture(image) for image in sample.images]
        return self._input_builder.read([*sample.prompt, *sample.reply[:-1]], pictures)

    def screen(self, rows: Sequence[TrainingSample]) -> None:
        """Set aside what cannot be scored as it was sampled."""
        vision, mismatch = self._input_builder.vision, None
        for row in rows:
            if len(row.sample.prompt) + len(row.sample.reply) > self._max_length:
                row.drop_reason = "too_long"
            elif vision and vision.token in row.sample.reply:
                row.drop_reason = "image_token"
            else:
                try:
                    self.read(row.sample)
                except ImageMismatch as error:
                    row.drop_reason, mismatch = "image_mismatch", error
        if mismatch and all(row.drop_reason for row in rows if row.sample.logprobs):
            raise Fault(
                f"the learner cannot read a prompt as the server did: {mismatch}. Give "
                "policy.processor and the server's --mm-processor-kwargs the same settings.",
                retryable=False,
            )

    def tokenize(self, steps: Sequence[tuple[list[Message], str]]) -> Tokenized:
        try:
            samples = [self._tokenize(prompt, reply) for prompt, reply in steps]
            for image in {image for sample in samples for image in sample.images}:
                self._picture(image).decode()  # now, and not in the update that draws it
        except ImageMismatch as error:
            return Tokenized([], f"{error}. Use a vision model")
        except (OSError, SyntaxError, ValueError, DecompressionBombError) as error:
            return Tokenized([], f"a screenshot is unusable ({error}). Restore it")
        return Tokenized(samples)

    def _tokenize(self, prompt: Sequence[Message], reply: str) -> Sample:
        turns = [
            Turn(m.role, [self._picture(p) if isinstance(p, Image) else p for p in m.parts])
            for m in prompt
        ]
        images = images_in(prompt)
        return Sample(self._chat.prompt(turns)[0], self._chat.reply(turns, reply), images=images)

    def _picture(self, image: Image) -> Picture:
        path = self._folder.image_path(image.sha256)
        return Picture(image.sha256, (image.width, image.height), path.read_bytes)
