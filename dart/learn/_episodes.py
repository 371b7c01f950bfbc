"""Between a `Trajectory`, which the learner is sent, and the `Episode` that a plug-in is given."""

from collections.abc import Sequence

from msgspec.structs import replace

from dart.learn._requests import Trajectory
from dart.records import Episode, Sample, Step


def without_prompt_ids(episode: Episode) -> Episode:
    """The record as it travels in a trajectory, whose samples have those ids already."""
    return replace(episode, steps=[replace(step, prompt_token_ids=[]) for step in episode.steps])


def episode_of(trajectory: Trajectory) -> Episode:
    """The trajectory's whole record, or as much of one as its samples give."""
    if trajectory.episode is None:
        episode = episode_without_text(trajectory.id, trajectory.reward, trajectory.samples)
        return replace(episode, step_rewards=trajectory.step_rewards)
    steps = [
        replace(step, prompt_token_ids=sample.prompt)
        for step, sample in zip(trajectory.episode.steps, trajectory.samples, strict=True)
    ]
    return replace(trajectory.episode, steps=steps)


def episode_without_text(episode_id: str, reward: float, samples: Sequence[Sample]) -> Episode:
    """A scored episode that has only token ids, and belongs to no task or group."""
    return Episode(
        id=episode_id,
        task_id="",
        split="train",
        group_id="",
        member=0,
        seed=0,
        started_at=0,
        ended_at=0,
        outcome="scored",
        reward=reward,
        steps=[_step_without_text(sample) for sample in samples],
    )


def _step_without_text(sample: Sample) -> Step:
    return Step(
        prompt=[],
        reply="",
        policy_version=sample.version or 0,
        token_ids=sample.reply,
        logprobs=sample.logprobs,
        prompt_token_ids=sample.prompt,
        finish_reason="stop",
        started_at=0,
        ended_at=0,
    )
