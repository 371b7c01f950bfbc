"""One update by dart's learner, and by a plain transformers loop over the same steps.

python bench/learner.py
"""

import argparse
import copy
import time

import PIL.Image
import torch
import transformers
from _windows import WORDS, configs, new_trainer, screenshot

from dart.agents import create_agent
from dart.agents._unsampled import unsampled_step
from dart.learn._requests import Trajectory, Update
from dart.learn.trainer._advantage_plugin import AdvantagePlugin
from dart.records import Observation
from dart.store import RunFolder


def batch(config, learner, steps: int, first: int = 0) -> list[Trajectory]:
    """A win and a loss, with no screen in common."""
    agent, folder, group = create_agent(config), RunFolder(config.run.dir), []
    for reward in (0, 1):
        history = []
        for seed in range(first + 100 * reward, first + 100 * reward + steps):
            prompt = agent.prompt(Observation(""), folder.save_image(screenshot(seed)), history)
            history.append(unsampled_step(prompt, WORDS[seed % len(WORDS)]))
        samples = learner.tokenize([(step.prompt, step.reply) for step in history]).samples
        group.append(Trajectory(str(reward), reward, samples))
    return group


def plain_update(model, images, config, group) -> float:
    """One pass for each step, with the tower frozen and logits only for the reply."""
    folder = RunFolder(config.run.dir)
    trained = [one for one in model.parameters() if one.requires_grad]
    optimizer = torch.optim.AdamW(trained)
    steps = [(episode, sample) for episode in group for sample in episode.samples]
    advantages = AdvantagePlugin(config.train, None).of_each_step(group)
    for (episode, sample), advantage in zip(steps, advantages, strict=True):
        prompt = sample.prompt
        reply = sample.reply
        weight = 1 / (len(group) * sum(len(one.reply) for one in episode.samples))
        shown = [PIL.Image.open(folder.image_path(image.sha256)) for image in sample.images]
        pixels = images.image_processor(images=[shown], return_tensors="pt")
        ids = torch.tensor([prompt + reply[:-1]])
        logits = model(input_ids=ids, **pixels, logits_to_keep=len(reply), use_cache=False).logits
        logprobs = logits[0].log_softmax(-1)[range(len(reply)), reply]
        (-advantage * weight * (logprobs - logprobs.detach()).exp().sum()).backward()
    norm = torch.nn.utils.clip_grad_norm_(trained, config.train.max_grad_norm)
    optimizer.step()
    return float(norm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10, help="of each of the two episodes")
    parser.add_argument("--drop", type=int, nargs="+", default=[1], choices=[1, 3])
    options = parser.parse_args()
    with configs("train.gradient_checkpointing=false", "train.device=cpu") as both:
        for drop in options.drop:
            learner = new_trainer(config := both[drop])
            learner.update(Update([batch(config, learner, 1, 900)], str(config.run.dir / "v0")))
            name, settings = config.policy.model, config.image_settings
            images = transformers.AutoProcessor.from_pretrained(name, **settings)
            group, model = (
                batch(config, learner, options.steps),
                copy.deepcopy(learner._policy_model.adapter),
            )
            began = time.monotonic()
            ours = learner.update(Update([group], str(config.run.dir / "v1"))).metrics["grad_norm"]
            between = time.monotonic()
            theirs = plain_update(model, images, config, group)
            seconds = between - began, time.monotonic() - between
            print(
                f"Dropping {drop}: dart {seconds[0]:.1f} s, plain {seconds[1]:.1f} s, "
                f"{seconds[1] / seconds[0]:.2f} times; gradient norms {ours:.5f} and {theirs:.5f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
