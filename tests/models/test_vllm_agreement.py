"""Opt-in: the learner's logprobs against a real vLLM's, on seven steps with five images."""

import json
import re
from functools import partial
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace
from support.learners import trainer
from support.osworld import DATA, needs_data
from support.real_vllm import MARKS, PROGRAM
from support.runs import game_config
from support.vision import largest_gap, play_readably, uitars_prompts

from dart.learn._requests import Trajectory, Update
from dart.policy import Policy
from dart.store import RunFolder
from dart.testing import (
    write_tiny_qwen,
    write_tiny_qwen2_vl,
    write_tiny_qwen3_5,
    write_tiny_qwen3_vl,
)

RECORDED = DATA / "trajectories" / "site-layout"
WRITERS = {
    "qwen2-vl": write_tiny_qwen2_vl,
    "qwen2.5-vl": write_tiny_qwen,
    "qwen3-vl": write_tiny_qwen3_vl,
    "qwen3-vl-moe": partial(write_tiny_qwen3_vl, moe=True),
    "qwen3.5": write_tiny_qwen3_5,
    "qwen3.5-moe": partial(write_tiny_qwen3_5, moe=True),
}
pytestmark = [*MARKS, needs_data]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def recorded_episode():
    messages = json.loads(next(RECORDED.glob("*trace*.json")).read_text())
    replies = [one["content"][0]["text"] for one in messages if one["role"] == "assistant"]
    screenshots = [path.read_bytes() for path in sorted(RECORDED.glob("*/image_*.png"))]
    return screenshots, [re.sub(r"<\|box_\w+\|>", "", reply) for reply in [*replies, ""]]


@pytest.mark.parametrize("weights", ["lora", "full"])
@pytest.mark.parametrize("family", [*WRITERS, "smolvlm"])
async def test_the_gap_before_and_after_an_update(tmp_path, family, weights):
    has_experts = family.endswith("-moe")
    if has_experts and weights == "lora":
        pytest.skip("vLLM's CPU build has no LoRA for a mixture of experts")
    settings = ["policy.gpus=0", f"policy.vllm={Path.cwd() / PROGRAM}", "policy.max_tokens=24"]
    settings += ["agent.kind=uitars", "policy.max_pixels=200704", "rollout.max_steps=7"]
    settings += [f"train.weights={weights}", "train.device=cpu"]
    settings += ["policy.vllm_args=--max-model-len=8192"]
    if family in WRITERS:
        model = WRITERS[family](tmp_path / "model")
    else:
        model = "HuggingFaceTB/SmolVLM-256M-Instruct"
        settings += ["policy.processor.do_image_splitting=false", "policy.processor.backend=pil"]
    if family.startswith("qwen3"):  # their patches are of another size, so the processor resizes
        pytest.importorskip("torchvision", reason="without it, images are not resized as in vLLM")
    config = game_config(tmp_path, None, f"policy.model={model}", *settings)
    folder, policy = RunFolder(config.run.dir), Policy(config)
    prompts = uitars_prompts(config, folder, *recorded_episode())
    own = {"weights": weights, "learning_rate": 1e-3 if weights == "lora" else 2e-5}
    learner = trainer(model, folder=folder.path, images=config.image_settings, **own)

    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        before = largest_gap(
            learner, samples := await play_readably(learner, policy, folder, prompts)
        )
        group = [Trajectory("won", 1, samples[:1]), Trajectory("lost", 0, samples[1:2])]
        learner.update(Update([group], str(folder.checkpoint(1))))
        moved = largest_gap(learner, samples[:1])
        if has_experts:  # the CPU build garbles experts that it reloads, even the same ones
            served = replace(config.policy, model=str(folder.checkpoint(1)))
            policy = Policy(replace(config, policy=served))
            await tasks.start(policy.servers.serve)
        else:
            await policy.publish(policy.trained(1, "dart-v1", folder.checkpoint(1)))
        after = largest_gap(
            learner, samples := await play_readably(learner, policy, folder, prompts)
        )
        tasks.cancel_scope.cancel()
    print(f"{family}, {weights}: {before=:.1e} {after=:.1e} {moved=:.1e}")
    assert [len(sample.images) for sample in samples] == [1, 2, 3, 4, 5, 5, 5]
    assert max(before, after) < 1e-3 < moved / 10
