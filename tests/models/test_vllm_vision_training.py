"""Opt-in: a real vLLM serves a tower that was trained, also for images that it has cached."""

from pathlib import Path

import anyio
import pytest
from support.learners import trainer
from support.real_vllm import MARKS, PROGRAM
from support.runs import game_config
from support.towers import hold_language_model
from support.vision import largest_gap, noise_png, play_readably, uitars_prompts

from dart.learn._requests import Trajectory, Update
from dart.policy import Policy
from dart.store import RunFolder
from dart.testing import write_tiny_qwen3_vl

pytestmark = MARKS


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_the_gap_before_and_after_an_update_of_the_tower(tmp_path):
    model = write_tiny_qwen3_vl(tmp_path / "model")
    settings = ["policy.gpus=0", f"policy.vllm={Path.cwd() / PROGRAM}", "policy.max_tokens=24"]
    settings += ["agent.kind=uitars", "policy.max_pixels=200704", "rollout.max_steps=7"]
    settings += ["train.weights=full", "train.vision=full", "train.device=cpu"]
    settings += ["policy.vllm_args=--max-model-len=8192"]
    config = game_config(tmp_path, None, f"policy.model={model}", *settings)
    folder = RunFolder(config.run.dir)
    policy = Policy(config)
    prompts = uitars_prompts(config, folder, map(noise_png, range(7)), ["Action: wait()"] * 7)
    own = {"weights": "full", "vision": "full", "learning_rate": 1e-3}
    learner = trainer(model, folder=folder.path, images=config.image_settings, **own)
    hold_language_model(learner)

    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        samples = await play_readably(learner, policy, folder, prompts)
        before = largest_gap(learner, samples)
        group = [Trajectory("won", 1, samples[:1]), Trajectory("lost", 0, samples[1:2])]
        learner.update(Update([group], str(folder.checkpoint(1))))
        moved = largest_gap(learner, samples)
        await policy.publish(policy.trained(1, "dart-v1", folder.checkpoint(1)))
        after = largest_gap(learner, await play_readably(learner, policy, folder, prompts))
        tasks.cancel_scope.cancel()
    print(f"{before=:.1e} {after=:.1e} {moved=:.1e}")
    assert [len(sample.images) for sample in samples] == [1, 2, 3, 4, 5, 5, 5]
    assert max(before, after) < 1e-3 < moved / 10
