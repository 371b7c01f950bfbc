"""From an update's steps to the micro-batches of this process, with their images at hand."""

from collections.abc import Iterator, Sequence

from dart.learn.trainer._cost import PassCost
from dart.learn.trainer._dealing import ImageHomes, deal, duration
from dart.learn.trainer._packing import MicroBatch, pack
from dart.learn.trainer._policy_model import PolicyModel
from dart.learn.trainer._preprocessor import Preprocessor
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._progress import UpdateProgress
from dart.learn.trainer._samples import TrainingSample
from dart.models._features import Picture
from dart.records import Image

_BATCHES_AHEAD = 3


class Feeder:
    """Every process packs and deals all steps alike, and then takes its own."""

    def __init__(
        self,
        model: PolicyModel,
        preprocessor: Preprocessor,
        process_group: ProcessGroup,
        max_tokens: int,
    ) -> None:
        self._model = model
        self._preprocessor = preprocessor
        self._process_group = process_group
        self._max_tokens = max_tokens
        if model.paths.tree_tokens is not None:
            self._max_tokens = min(max_tokens, model.paths.tree_tokens)
        self._pass_cost = PassCost.of(model.logprob_model, model.device)
        self._homes = ImageHomes(process_group.world_size)

    def assign(self, episodes: Sequence[Sequence[Image]]) -> list[Picture]:
        """Give each episode's images to one process. Returns the new ones of this process."""
        return [
            self._preprocessor.picture(image)
            for image, rank in self._homes.assign(episodes)
            if rank == self._process_group.rank
        ]

    def encode_ahead(self, episodes: Sequence[Sequence[Image]]) -> None:
        """Encode this process's part of these episodes' images, as far as its cache has room."""
        features = self._model.input_builder.features
        pictures = self.assign(episodes)
        if features and not self._model.paths.is_plain:
            features.encode_ahead(pictures)

    def finish_update(self) -> None:
        """Let go of the images that the update needed."""
        self._homes = ImageHomes(self._process_group.world_size)
        if self._model.input_builder.features:
            self._model.input_builder.features.trim()

    def pack(self, steps: Sequence[TrainingSample]) -> list[MicroBatch]:
        """The micro-batches of all processes."""
        entries = ((step, self._preprocessor.read(step.sample)) for step in steps)
        alone_past = self._model.input_builder.limits.rope
        return list(pack(entries, self._max_tokens, alone_past, self._pass_cost))

    def own_share(
        self, batches: Sequence[MicroBatch], progress: UpdateProgress
    ) -> Iterator[MicroBatch]:
        """This process's micro-batches. The images of the next ones are decoded meanwhile."""
        world_size = self._process_group.world_size
        in_lockstep = self._model.is_sharded
        shares = deal(batches, world_size, self._cost, self._homes.rank_of, in_lockstep=in_lockstep)
        progress.tokens += sum(len(batch.keys) for batch in batches)
        if world_size > 1:
            progress.work += sum(map(self._cost, batches)) / world_size
            progress.duration += duration(shares, self._cost, in_lockstep=in_lockstep)
        own = shares[self._process_group.rank]
        for number, batch in enumerate(own):
            soon = own[number : number + _BATCHES_AHEAD]
            self._model.prefetch([shown for one in soon for shown in one.pictures.values()])
            yield batch

    def _cost(self, batch: MicroBatch) -> float:
        return self._pass_cost(len(batch.keys), is_masked=batch.has_branches)
