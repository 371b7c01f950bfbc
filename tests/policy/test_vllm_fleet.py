"""Opt-in: dart starts a real vLLM with a real vision model."""

import json
import os
import shutil

import anyio
import psutil
import pytest
from support.real_vllm import MARKS, PROGRAM
from support.runs import game_config, stored_episodes
from support.waiting import until

import dart
from dart._support.images import plain_png
from dart.policy import Policy, Weights, encode_image
from dart.records import Image, Message

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
FLAGS = ["--max-model-len=2048", "--enable-lora"]
pytestmark = MARKS


@pytest.fixture
def anyio_backend():
    return "asyncio"


def fleet_config(folder, *overrides):
    settings = [f"policy.model={MODEL}", "policy.gpus=0", f"policy.vllm={os.path.abspath(PROGRAM)}"]  # noqa: PTH100
    settings += [f"policy.vllm_args={json.dumps(FLAGS)}", "policy.max_tokens=8"]
    settings += ["policy.processor.do_image_splitting=false"]
    return game_config(folder, None, *settings, *overrides)


def new_weights(folder):
    """An adapter and a full checkpoint that each change one projection."""
    import torch
    from huggingface_hub import snapshot_download
    from peft import LoraConfig
    from safetensors.torch import load_file, save_file

    torch.manual_seed(0)
    layer = "model.text_model.layers.29.mlp.down_proj"
    LoraConfig(r=8, target_modules=["down_proj"]).save_pretrained(folder / "adapter")
    shapes = {"A": (8, 1536), "B": (576, 8)}
    lora = {
        f"base_model.model.{layer}.lora_{k}.weight": torch.randn(s) / 9 for k, s in shapes.items()
    }
    save_file(lora, folder / "adapter" / "adapter_model.safetensors")
    shutil.copytree(
        snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]), folder / "full"
    )
    tensors = {k: v.clone() for k, v in load_file(folder / "full" / "model.safetensors").items()}
    tensors[f"{layer}.weight"] *= 0.5
    save_file(tensors, folder / "full" / "model.safetensors")
    return Weights(1, "dart-v1-a", folder / "adapter"), Weights(
        2, "dart-v2-f", checkpoint=folder / "full"
    )


async def test_it_collects_with_images(tmp_path):
    settings = ["env.kind=miniwob", "tasks.names=click-button", "agent.kind=uitars"]
    summary = await dart.arun(config := fleet_config(tmp_path, *settings, "rollout.group_size=2"))
    assert (summary.episodes.scored, summary.episodes.fault) == (2, 0)
    first, second = (await stored_episodes(config))[0].steps
    assert len(second.prompt_token_ids) > len(first.prompt_token_ids) + 64  # one more image


async def test_weights_roll_out_under_load_and_survive_a_kill(tmp_path):
    policy = Policy(fleet_config(tmp_path, "train.weights=full", "train.device=cpu"))
    prompt = [Message("user", (Image("grey", 96, 64), "What is this?"))]
    images, calls, events = {"grey": encode_image(plain_png(96, 64))}, [], []

    async def keep_asking():
        async with policy.session() as session:
            while True:  # any lost request raises
                calls.append(await session.sample(prompt, images, seed=1, temperature=0))

    async def two_more_from(version):
        seen = len(calls)
        await until(lambda: sum(call.version == version for call in calls[seen:]) >= 2, 900)

    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve, events.append)
        for _ in range(3):
            tasks.start_soon(keep_asking)
        await two_more_from(0)
        for weights in new_weights(tmp_path):
            assert policy.slots.statistics().in_use == 3
            await policy.publish(weights)
            await two_more_from(weights.version)
        [server] = [
            p
            for p in psutil.Process().children(recursive=True)
            if "serve" in p.cmdline() and "-I" not in p.cmdline()
        ]
        server.kill()
        await until(lambda: [event.kind for event in events].count("started") == 2, 900)
        await two_more_from(2)
        await policy.publish(policy.base)
        await two_more_from(0)
        tasks.cancel_scope.cancel()
    by_version = [[c.completion.logprobs[0] for c in calls if c.version == v] for v in (0, 1, 2)]
    print([(len(values), values[0], max(values) - min(values)) for values in by_version])
    assert all(max(values) - min(values) < 1e-3 for values in by_version)
    assert len({round(values[0], 2) for values in by_version}) == 3
