"""Stored groups, read into the form that the learner takes."""

from collections.abc import Sequence

from dart._support.tokens import PackedIds
from dart.agents import images_in
from dart.learn._episodes import without_prompt_ids
from dart.learn._requests import Trajectory
from dart.records import Episode, Sample
from dart.store import GroupStats, Store


class GroupPrefetcher:
    """Reads the next update's groups as they become ready, and not all at its start."""

    def __init__(self, store: Store, room: int, *, with_episodes: bool = False) -> None:
        """It holds at most `room` groups. `with_episodes` is for a user's advantage."""
        self._store = store
        self._room = room
        self._with_episodes = with_episodes
        self._groups: dict[str, list[Trajectory]] = {}

    async def prefetch(self, ready: Sequence[GroupStats]) -> None:
        """Read the first of `ready`, and let go of any others that were read."""
        wanted = [group.id for group in ready[: self._room]]
        self._groups = {id: self._groups[id] for id in wanted if id in self._groups}
        for id in wanted:
            if id not in self._groups:
                self._groups[id] = await self._read(id)

    async def members(self, id: str) -> list[Trajectory]:
        """A group's members, which are read now if they were not prefetched."""
        return list(self._groups.get(id) or await self._read(id))

    async def _read(self, id: str) -> list[Trajectory]:
        episodes = await self._store.scored_episodes(id)
        return [to_trajectory(one, with_episode=self._with_episodes) for one in episodes]


def to_trajectory(episode: Episode, *, with_episode: bool = False) -> Trajectory:
    """A scored episode as the learner takes it, with its whole record if that is asked for."""
    assert episode.reward is not None
    samples = [
        Sample(
            PackedIds(step.prompt_token_ids),
            step.token_ids,
            step.logprobs,
            images_in(step.prompt),
            step.policy_version,
        )
        for step in episode.steps
    ]
    record = without_prompt_ids(episode) if with_episode else None
    return Trajectory(episode.id, episode.reward, samples, record, episode.step_rewards)
