"""Between stored samples and what the model reads."""

from collections.abc import Sequence
from pathlib import Path

from PIL.Image import DecompressionBombError

from dart.actors import Fault
from dart.agents import images_in
from dart.learn._requests import Tokenized
from dart.learn.trainer._policy_model import Student
from dart.learn.trainer._samples import Row
from dart.models import ImageMismatch, Picture, Reading, Turn
from dart.records import Image, Message, Sample
from dart.store import RunFolder


class Intake:
    def __init__(self, student: Student, folder: Path, max_length: int) -> None:
        self._reader, self._chat = student.reader, student.chat
        self._folder = RunFolder(folder)
        self._max_length = min(max_length, student.reader.context)

    def read(self, sample: Sample) -> Reading:
        """The reply's last token predicts nothing."""
        pictures = [self._picture(image) for image in sample.images]
        return self._reader.read([*sample.prompt, *sample.reply[:-1]], pictures)

    def screen(self, rows: Sequence[Row]) -> None:
        """Set aside what cannot be scored as it was sampled."""
        vision, mismatch = self._reader.vision, None
        for row in rows:
            if len(row.sample.prompt) + len(row.sample.reply) > self._max_length:
                row.set_aside = "too_long"
            elif vision and vision.token in row.sample.reply:
                row.set_aside = "image_token"
            else:
                try:
                    self.read(row.sample)
                except ImageMismatch as error:
                    row.set_aside, mismatch = "image_mismatch", error
        if mismatch and all(row.set_aside for row in rows if row.sample.logprobs):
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
