"""The tokens that a real vLLM prefills and the learner processes, by how the window moves.

python bench/window.py --vllm PROGRAM
"""

import argparse
import re

import anyio
from _windows import configs, new_trainer, screenshot

from dart.agents import create_agent, images_in
from dart.agents._unsampled import unsampled_step
from dart.learn.trainer._samples import TrainingSample
from dart.policy import Policy, encode_image
from dart.records import Observation, Sample
from dart.store import RunFolder

STEPS = 30
# A cache block is partly lost at each step. With a real screenshot's 2,691 tokens that hardly
# counts, but SmolVLM's images have 64, and the CPU build's blocks have 128 unless told.
FLAGS = '["--max-model-len", "1024", "--block-size", "32", "--enable-prefix-caching"]'


async def prefilled(policy: Policy) -> float:
    async with policy.servers.client() as client:
        text = (
            await policy.servers.replicas[0].server_client.send(client, "/metrics", [])
        ).decode()
    asked, found = (
        sum(map(float, re.findall(rf"^vllm:prefix_cache_{name}_total\S* (\S+)", text, re.M)))
        for name in ("queries", "hits")
    )
    return asked - found


async def play(config, policy: Policy, first_seed: int) -> list[Sample]:
    agent, folder, history, samples = create_agent(config), RunFolder(config.run.dir), [], []
    async with policy.session() as session:
        for seed in range(first_seed, first_seed + STEPS):
            prompt = agent.prompt(Observation(""), folder.save_image(screenshot(seed)), history)
            shown = images_in(prompt)
            files = {
                i.sha256: encode_image(folder.image_path(i.sha256).read_bytes()) for i in shown
            }
            reply = (await session.sample(prompt, files, seed, 1)).completion
            history.append(unsampled_step(prompt, reply.text))
            samples.append(Sample(reply.prompt_token_ids, reply.token_ids, reply.logprobs, shown))
    return samples


async def sample_both(by_drop: dict) -> dict:
    policy, results = Policy(by_drop[1]), {}
    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        print("The server keeps images:", policy.servers.replicas[0].keeps_images, flush=True)
        for drop, config in by_drop.items():  # on other screens, so that neither helps the other
            before = await prefilled(policy)
            samples = await play(config, policy, 100 * drop)
            results[drop] = samples, await prefilled(policy) - before
        tasks.cancel_scope.cancel()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vllm", default="vllm")
    server = [f"policy.vllm={parser.parse_args().vllm}", f"policy.vllm_args={FLAGS}"]
    # Each of UI-TARS's steps is longer than a micro-batch, which 1 token stands in for.
    with configs(
        *server, "policy.gpus=[0]", "train.device=cpu", "train.micro_batch_tokens=1"
    ) as both:
        results, tokens = anyio.run(sample_both, both), {}
        learner = new_trainer(both[1])
        for drop, (samples, prefill) in results.items():
            packs = learner._feeder.pack([TrainingSample(sample) for sample in samples])
            tokens[drop] = prefill, sum(len(pack.keys) for pack in packs)
            print(
                f"Dropping {drop}: vLLM prefilled {prefill:.0f} tokens, the learner takes "
                f"{tokens[drop][1]}, and {sum(p.merged for p in packs)} of {STEPS} steps merge."
            )
    factors = [sliding / dropping for sliding, dropping in zip(*tokens.values(), strict=True)]
    print("Factors: vLLM {:.2f}, learner {:.2f}".format(*factors))


if __name__ == "__main__":
    main()
