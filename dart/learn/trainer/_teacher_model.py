"""A teacher that dart loads. It scores replies by the learner's own packing and fast paths."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from dart.actors import Fault
from dart.learn._requests import LoadTeacher, TeacherScore
from dart.learn.trainer._cost import PassCost
from dart.learn.trainer._logprob_model import LogprobModel
from dart.learn.trainer._packing import pack
from dart.learn.trainer._paths import choose_paths
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._samples import TrainingSample
from dart.learn.trainer._teacher_fit import PolicyReader
from dart.models import ModelFamily
from dart.models._features import Picture
from dart.models._inputs import ImageMismatch, InputBuilder, ModelInputs
from dart.models._load import find_family, load_model
from dart.records import Sample
from dart.store import RunFolder


class TeacherModel:
    """The teacher's frozen weights, whole on one device."""

    def __init__(
        self, request: LoadTeacher, policy: PolicyReader, process_group: ProcessGroup
    ) -> None:
        settings = policy.load.settings
        self._name = request.model
        self._policy = policy
        self._folder = RunFolder(Path(policy.load.folder))
        with _naming_the_teacher():
            self._family = self._find_family()
            policy.require_fit(self._family, request.model)
            device = process_group.device(request.device)
            model = load_model(self._family, request.model, device, settings.dtype).to(device)
            self._model = LogprobModel(self._family, model, device)
            self._input_builder = InputBuilder(self._family, model)
            self._paths = choose_paths(self._model, self._input_builder, process_group)
        self._cost = PassCost.of(self._model, device)
        self._max_tokens = settings.micro_batch_tokens
        if self._paths.tree_tokens is not None:
            self._max_tokens = min(self._max_tokens, self._paths.tree_tokens)

    @property
    def notes(self) -> list[str]:
        """Lines for the user, about what is switched off."""
        paths = [note.replace("The learner", "It") for note in self._paths.notes]
        notes = (*self._family.notes, *self._model.notes, *paths)
        return [f"Of the teacher: {note}" for note in notes]

    @torch.no_grad()
    def score(self, samples: Sequence[Sample]) -> list[TeacherScore]:
        """The logprobs of each sample's reply, or why it has none."""
        steps = [TrainingSample(sample) for sample in samples]
        scores: dict[TrainingSample, TeacherScore] = {}
        entries = []
        for step in steps:
            inputs = self._read(step.sample)
            if isinstance(inputs, str):
                scores[step] = inputs
            else:
                entries.append((step, inputs))
        is_plain = self._paths.is_plain
        for batch in pack(entries, self._max_tokens, self._input_builder.limits.rope, self._cost):
            logprobs, _ = self._model.score(batch, self._input_builder, is_plain=is_plain)
            parts = logprobs.cpu().split([len(step.sample.reply) for step in batch.steps])
            scores |= {step: part.tolist() for step, part in zip(batch.steps, parts, strict=True)}
        return [scores[step] for step in steps]

    def _find_family(self) -> ModelFamily:
        """`policy.family` also serves a teacher of the policy's architecture."""
        load = self._policy.load
        family = find_family(self._name, load.image_settings)
        if load.family and family.config.model_type == self._policy.family.config.model_type:
            return find_family(self._name, load.image_settings, load.family, load.config_file)
        return family

    def _read(self, sample: Sample) -> ModelInputs | str:
        """What the model takes, or why the step is set aside."""
        if len(sample.prompt) + len(sample.reply) > self._input_builder.context:
            return "too_long_for_teacher"
        pictures = []
        for image in sample.images:
            size = (image.width, image.height)
            self._policy.require_same_layout(self._family, self._name, size)
            path = self._folder.image_path(image.sha256)
            pictures.append(Picture(image.sha256, size, path.read_bytes))
        try:
            return self._input_builder.read([*sample.prompt, *sample.reply[:-1]], pictures)
        except ImageMismatch:
            return "image_mismatch"


@contextmanager
def _naming_the_teacher() -> Iterator[None]:
    """The code that loads a model gives its advice for the policy."""
    try:
        yield
    except Fault as fault:
        message = str(fault).replace("policy.model", "teacher.model")
        raise Fault(message, boundary="teacher", retryable=False) from None
