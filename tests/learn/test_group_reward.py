"""`reward.group`, which scores a complete training group before the filters."""

import pytest
from support.runs import game_config, stored_episodes

import dart
from dart.actors import RemoteError
from dart.config._fingerprint import changed_conditions, training_conditions
from dart.records import Task
from dart.rollout import eval_fingerprint
from dart.testing import completion

pytestmark = pytest.mark.anyio
body = None
TRAINING = [f"reward.group={__name__}:reward", "train.groups_per_update=2", "eval.episodes=0"]


def reward(group, task):
    assert task.id == group[0].task_id
    return body(group)


def by_member(group):
    return [{"reward": one.reward + one.member, "steps": len(one.steps)} for one in group]


@pytest.fixture
def use(monkeypatch, vllm):
    monkeypatch.setattr("dart.learn._group_reward._FIRST_DELAY", 0)
    vllm.reply = lambda _: completion("type a")
    return lambda function: monkeypatch.setitem(globals(), "body", function)


def rewards_trained(learner):
    return [[one.reward for one in group] for group in learner.groups]


async def test_it_is_stored_and_trained_on_but_not_evaluated(tmp_path, vllm, learner, use):
    use(by_member)
    config = game_config(tmp_path, vllm, *TRAINING, "eval.episodes=2")
    await dart.arun(config)
    assert rewards_trained(learner) == [[1, 2, 3, 4]] * 2  # equal until it had scored them
    for episode in await stored_episodes(config):
        trained = (1 + episode.member, {"steps": 1, "episode": 1})
        assert (episode.reward, episode.scores) == (
            trained if episode.split == "train" else (1, {})
        )


@pytest.mark.parametrize("anyio_backend", ["uvloop"], indirect=True)
class TestOnOneLoop:
    async def test_the_filters_see_its_rewards(self, tmp_path, vllm, learner, use):
        async def level(group):
            return [0.5] * len(group)

        use(level)
        vllm.reply = dart.testing.by_seed
        summary = await dart.arun(game_config(tmp_path, vllm, *TRAINING))
        assert (summary.groups, summary.success_rate) == ({"no_signal": 2}, 0)

    async def test_step_rewards_reach_the_filter_and_the_learner(
        self, tmp_path, vllm, learner, use
    ):
        use(lambda group: [{"step_rewards": [one.member, 3 - one.member]} for one in group])
        vllm.reply = lambda _: completion("hm")
        await dart.arun(game_config(tmp_path, vllm, *TRAINING))
        assert rewards_trained(learner) == [[3] * 4] * 2
        assert [one.step_rewards for one in learner.groups[0]] == [[0, 3], [1, 2], [2, 1], [3, 0]]

    async def test_the_pool_goes_by_its_rewards(self, tmp_path, vllm, learner, use):
        """Every episode wins the game, and only the first group's first one stays a success."""
        results = [[{"step_rewards": [2]}, 0, 0, 0]]
        use(lambda group: results.pop() if results else [0] * 4)
        pooled = ["data.pool=true", "tasks.names=one", "rollout.passes=2"]
        in_turn = ["train.groups_per_update=1", "train.max_staleness=0"]
        await dart.arun(game_config(tmp_path, vllm, *TRAINING, *pooled, *in_turn))
        assert rewards_trained(learner) == [[2, 0, 0, 0], [0, 0, 0, 0, 2]]
        assert learner.groups[1][-1].step_rewards == [2]

    async def test_a_passing_fault_replays_nothing(self, tmp_path, vllm, learner, use):
        results = [[1], [float("inf")] * 4]
        use(lambda group: results.pop() if results else by_member(group))
        await dart.arun(game_config(tmp_path, vllm, *TRAINING))
        assert (rewards_trained(learner), len(vllm.requests)) == ([[1, 2, 3, 4]] * 2, 8)

    async def test_no_group_is_scored_twice_or_left_out(self, tmp_path, vllm, learner, use):
        """The run stops at its second group, with the first one scored and not yet trained on."""
        scored = []

        def only_once(group):
            if scored:
                raise ValueError("broken")
            scored.append(group)
            return by_member(group)

        use(only_once)
        config = game_config(tmp_path, vllm, *TRAINING, "env.max_concurrent=1")
        with pytest.raises(RemoteError, match=r"\.py:\d+: reward\.group raised ValueError"):
            await dart.arun(config)
        assert learner.groups == []
        use(by_member)
        await dart.arun(config)
        assert (rewards_trained(learner), len(vllm.requests)) == ([[1, 2, 3, 4]] * 2, 8)


def test_it_changes_training_periods_and_no_evaluation(tmp_path, vllm):
    (tmp_path / "ranks.py").write_text("")
    plain = game_config(tmp_path, vllm)
    ranked = game_config(tmp_path, vllm, "reward.group=ranks:f", "reward.options.a=1")
    assert eval_fingerprint(plain, [Task("one")]) == eval_fingerprint(ranked, [Task("one")])
    before = training_conditions(ranked)
    assert changed_conditions(training_conditions(plain), before) == [
        "reward.options",
        "reward.group",
    ]
    (tmp_path / "ranks.py").write_text("# edited")
    assert changed_conditions(before, training_conditions(ranked)) == ["reward.group"]
