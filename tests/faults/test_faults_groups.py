"""What the learner gets of a group whose members fault."""

import pytest
from support.fake_env import Hooks
from support.runs import game_config, stored_episodes

import dart
from dart.records import Counts
from dart.testing import by_seed, error

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def train(tmp_path, vllm, learner):
    async def train(faulty, times):
        """The last `faulty` of the four members on task one fault, `times` times each."""
        hooks, tries = Hooks(), {}

        def reply(request):
            if hooks.opened[-1][0] == "one":
                seed = request["seed"]  # a member keeps it through all its attempts
                tries[seed] = tries.get(seed, 0) + 1
                if list(tries).index(seed) >= 4 - faulty and tries[seed] <= times:
                    return error(400, "refused")
            return by_seed(request)

        vllm.reply = reply
        settings = ["train.groups_per_update=2", "data.drop_no_signal=false", "eval.episodes=0"]
        settings += ["env.max_concurrent=1", "rollout.max_attempts=2"]
        summary = await dart.arun(config := game_config(tmp_path, vllm, *settings, hooks=hooks))
        episodes = {episode.id: episode for episode in await stored_episodes(config)}
        trained = [episodes[member.id] for group in learner.groups for member in group]
        assert {episode.outcome for episode in trained} == {"scored"}
        return summary, sorted(episode.member for episode in trained if episode.task_id == "one")

    return train


@pytest.mark.slow
@pytest.mark.parametrize("faulty", [1, 3, 4])
async def test_faulted_members_are_replaced_and_the_group_trains_whole(train, faulty):
    summary, members = await train(faulty, times=1)
    assert (summary.episodes, summary.groups) == (Counts(scored=8, fault=faulty), {"trained": 2})
    assert members == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faulty", "members", "groups"),
    [
        (1, [0, 1, 2], {"trained": 2}),
        (2, [0, 1], {"trained": 2}),
        (3, [], {"trained": 1, "too_small": 1}),
        (4, [], {"trained": 1, "set_aside": 1}),
    ],
)
async def test_survivors_train_only_if_there_are_two(train, faulty, members, groups):
    summary, trained = await train(faulty, times=99)
    assert (trained, summary.groups, summary.episodes.scored) == (members, groups, 8 - faulty)
