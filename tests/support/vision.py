"""Screenshots and prompts for the tiny vision models."""

import io
import random

import PIL.Image
from msgspec.structs import replace

from dart.agents import create_agent
from dart.agents._unsampled import unsampled_step
from dart.policy import encode_image
from dart.records import Image, Observation, Sample


def noise_png(seed, size=(160, 210)):
    pixels = random.Random(seed).randbytes(3 * 8 * 8)
    image = PIL.Image.frombytes("RGB", (8, 8), pixels).resize(size, PIL.Image.NEAREST)
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def uitars_prompts(config, folder, screenshots, replies):
    """Those of one episode, with its screenshots stored in `folder`."""
    agent, history = create_agent(config), []
    for png, reply in zip(screenshots, replies, strict=True):
        image = folder.save_image(png)
        prompt = agent.prompt(Observation("Capitalise each word."), image, history)
        history.append(replace(unsampled_step(prompt, reply), screenshot=image))
    return [step.prompt for step in history]


async def play(policy, folder, prompts):
    samples = []
    async with policy.session() as session:
        for seed, prompt in enumerate(prompts):
            shown = [p for message in prompt for p in message.parts if isinstance(p, Image)]
            files = {
                i.sha256: encode_image(folder.image_path(i.sha256).read_bytes()) for i in shown
            }
            reply = (await session.sample(prompt, files, seed, 1)).completion
            samples.append(Sample(reply.prompt_token_ids, reply.token_ids, reply.logprobs, shown))
    return samples


async def play_readably(learner, policy, folder, prompts):
    """A random model soon says an image's placeholder, past which nothing can be scored."""
    mark = learner._policy_model.input_builder.image_token
    samples = await play(policy, folder, prompts)
    ends = [[*one.reply, mark].index(mark) for one in samples]
    pairs = zip(samples, ends, strict=True)
    return [replace(s, reply=s.reply[:end], logprobs=s.logprobs[:end]) for s, end in pairs]


def largest_gap(learner, samples):
    pairs = zip(learner.score(samples), samples, strict=True)
    return max(abs(a - b) for ours, s in pairs for a, b in zip(ours, s.logprobs, strict=True))
