"""What is sent, prefilled or computed once, though several steps show it."""

import anyio
import pytest
from msgspec.structs import replace
from support.fake_env import Hooks
from support.learners import assert_close, random_groups, record_gradients, trainer
from support.runs import game_config, png, stored_episodes
from support.vision import noise_png, uitars_prompts

import dart
from dart.agents import images_in
from dart.learn._requests import Trajectory, Update
from dart.learn.trainer import _packing
from dart.policy._replica import Replica, Weights
from dart.policy._server_client import ServerClient
from dart.store import RunFolder, Store
from dart.testing import completion, error

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def episode_prompts(folder, steps, *settings, first=0):
    config = game_config(folder, None, "agent.kind=uitars", *settings)
    screens = [noise_png(first + number, (56, 56)) for number in range(steps)]
    return uitars_prompts(config, RunFolder(folder), screens, [f"r{n}" for n in range(steps)])


@pytest.mark.parametrize("texts", [35, 6])
def test_a_prompts_start_changes_only_when_images_are_dropped(tmp_path, texts):
    prompts = episode_prompts(tmp_path, 12, "agent.drop_images=3", f"agent.max_texts={texts}")
    assert [len(images_in(one)) for one in prompts] == [1, 2, 3, 4, 5, 3, 4, 5, 3, 4, 5, 3]
    changes = [n for n in range(1, 12) if prompts[n][: len(prompts[n - 1])] != prompts[n - 1]]
    assert changes == [5, 8, 11]
    assert max(sum(m.role == "assistant" for m in one) for one in prompts) == min(texts, 11)


def test_more_cannot_be_dropped_than_is_shown(tmp_path):
    with pytest.raises(dart.ConfigError, match="drop_images is more than"):
        game_config(tmp_path, None, "agent.drop_images=6")


@pytest.mark.slow
def test_merged_steps_give_the_gradient_of_separate_ones(tiny_vision_model, tmp_path, monkeypatch):
    def update():
        learner = trainer(tiny_vision_model, folder=tmp_path, micro_batch_tokens=1)
        group = []
        for reward in (0, 1):
            prompts = episode_prompts(tmp_path, 8, "agent.drop_images=3", first=8 * reward)
            turns = [(prompt[1:], f"r{n}") for n, prompt in enumerate(prompts)]
            group.append(Trajectory(str(reward), reward, learner.tokenize(turns).samples))
        gradients = record_gradients(learner)
        metrics = learner.update(Update([group], str(tmp_path / "v"))).metrics
        assert learner._policy_model.input_builder.features.images_encoded == 16
        return gradients[0], metrics, [one.samples for one in group]

    merged, metrics, episodes = update()
    longest = [steps[n] for steps in episodes for n in (4, 7)]
    assert metrics["tokens"] == sum(len(one.prompt) + len(one.reply) - 1 for one in longest)
    assert metrics["merged_share"] == 12 / 16
    monkeypatch.setattr(_packing, "_chains", lambda rows: [[row] for row in rows])
    separate, metrics, _ = update()
    assert metrics["merged_share"] == 0
    assert_close(merged, separate)


@pytest.mark.slow
def test_a_pass_whose_result_is_known_is_skipped(tiny_model, tmp_path):
    def passes(learner, groups):
        counted = []
        hook = learner._policy_model.logprob_model.register_forward_hook(
            lambda *_: counted.append(1)
        )
        learner.update(Update(groups, str(tmp_path / "v")))
        hook.remove()
        return len(counted)

    groups = random_groups()
    learner = trainer(tiny_model, kl=0.1, optimizer_steps=2)
    # Only the second mini-batch needs its old logprobs and the base model's.
    assert passes(learner, groups) == 4
    assert passes(learner, groups) == 5
    equal = [replace(one, id=f"equal {one.id}", reward=1) for one in groups[1]]
    alone, beside = (trainer(tiny_model, micro_batch_tokens=1) for _ in range(2))
    assert passes(beside, [groups[0], equal]) == passes(alone, groups[:1])


async def test_the_next_batch_is_read_during_an_update(tmp_path, vllm, learner, monkeypatch):
    read, scored_episodes, call = [], Store.scored_episodes, learner.call

    async def noting(self, group):
        read.append(group)
        return await scored_episodes(self, group)

    async def waiting_for_the_next(request, reply, *, timeout):
        with anyio.fail_after(20):
            while isinstance(request, Update) and len(read) < 2:  # noqa: ASYNC110
                await anyio.sleep(0.01)
        return await call(request, reply, timeout=timeout)

    monkeypatch.setattr(Store, "scored_episodes", noting)
    monkeypatch.setattr(learner, "call", waiting_for_the_next)
    settings = ["train.groups_per_update=1", "data.drop_no_signal=false", "eval.episodes=0"]
    summary = await dart.arun(game_config(tmp_path, vllm, *settings))
    assert (summary.policy_version, summary.incidents, len(read)) == (2, [], 2)


class Changing(Hooks):
    colours = iter(())
    screenshot = property(lambda self: png(next(self.colours)), lambda *_: None)


@pytest.mark.parametrize("keeps", ["all", "until the third step", "nothing", "unsupported"])
async def test_an_image_is_sent_once_to_a_server_that_keeps_it(tmp_path, vllm, keeps):
    cache, sent, answer = set(), [], vllm.answer

    def caching(path, body):
        parts = [p for m in body.get("messages", ()) for p in m["content"] if "image_url" in p]
        if keeps == "nothing" or (keeps == "until the third step" and len(sent) == 2):
            cache.clear()
        if any(not p["image_url"] and p["uuid"] not in cache for p in parts):
            missed = "Cache miss for image at index 0 but data is not provided"
            return error(400, "image_url is required" if keeps == "unsupported" else missed)
        cache.update(part.get("uuid") for part in parts)
        if "seed" in body:
            sent.append(sum(bool(part["image_url"]) for part in parts))
        return answer(path, body)

    vllm.answer, vllm.reply = caching, lambda _: completion("click 1,1")
    (hooks := Changing()).colours = iter(["red", "green", "blue", "black"])
    settings = ["env.observe=screenshot", "tasks.names=a", "rollout.group_size=1"]
    config = game_config(tmp_path, vllm, *settings, "rollout.max_steps=4", hooks=hooks)
    await dart.arun(config)
    expected = {"all": [1, 1, 1, 1], "until the third step": [1, 1, 3, 1]}
    assert sent == expected.get(keeps, [1, 2, 3, 4])
    assert [one.outcome for one in await stored_episodes(config)] == ["scored"]


@pytest.mark.parametrize(("hits", "kept"), [(1, False), (2, True)])
def test_a_cache_that_keeps_missing_is_given_up(hits, kept):
    (
        replica := Replica(ServerClient("http://model", "", 1), Weights(0, "base"))
    ).keeps_images = True
    for hit in [False, *[True] * hits] * 1000:
        replica.note_image_cache(hit=hit)
    assert replica.keeps_images == kept


@pytest.mark.slow
async def test_long_prompts_are_stored_small_and_whole(tmp_path, vllm):
    ids = [*range(500), *[151655] * 13_500]
    vllm.reply = lambda _: (200, completion("type a")[1] | {"prompt_token_ids": ids})
    await dart.arun(config := game_config(tmp_path, vllm, "rollout.group_size=16"))
    assert [one.steps[0].prompt_token_ids for one in await stored_episodes(config)] == [ids] * 32
    assert (config.run.dir / "dart.db").stat().st_size < 32 * len(ids)


async def test_the_environment_is_closed_before_its_episode_is_stored(tmp_path, vllm, monkeypatch):
    hooks, save, still_open = Hooks(), Store.save_episode, []

    async def noting(self, episode):
        still_open.extend([hooks.open_now] * bool(episode.steps))
        await save(self, episode)

    monkeypatch.setattr(Store, "save_episode", noting)
    settings = ["tasks.names=a", "rollout.group_size=1"]
    await dart.arun(game_config(tmp_path, vllm, *settings, hooks=hooks))
    assert still_open == [0]
