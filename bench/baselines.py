"""What the quickstart's held-out episodes give to policies that know only the reply format.

- chance: click an element picked uniformly.
- format only: the untrained model, with its replies restricted to `click ELEMENT`.

Usage: python bench/baselines.py [--repeats N]
"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean

import anyio
import torch

import dart
from dart.agents import create_agent
from dart.agents._plain import _by_name
from dart.envs import Environment, create_provider
from dart.models._chat import Chat, Turn
from dart.models._inputs import InputBuilder
from dart.models._load import find_family, load_model
from dart.policy.embedded._model import ServedModel
from dart.records import SUCCESS, Message, Step
from dart.rollout._evaluations import evaluation_groups

CONFIG = Path(__file__).parents[1] / "config" / "quickstart.toml"
Weigh = Callable[[tuple[Message, ...], tuple[str, ...]], list[float]]


def weigh_by_model(name: str) -> Weigh:
    family = find_family(name, {})
    model = load_model(family, name, torch.device("cpu"))
    input_builder = InputBuilder(family, model)
    chat = Chat(family, model)
    served, tokenizer = ServedModel(model, input_builder), chat.tokenizer

    def probability(prompt: list[int], reply: str) -> float:
        prefill, total = served.prefill(None, input_builder.read(prompt)), 0.0
        logits, layers = prefill.logits, prefill.layers
        for token in tokenizer.encode(reply, add_special_tokens=False):
            total += logits[0].log_softmax(-1)[token]
            logits, layers = served.forward(
                None, torch.tensor([[token]], device=served.device), layers
            )
        return float((total + logits[0].log_softmax(-1)[tokenizer.eos_token_id]).exp())

    @cache
    def weigh(prompt: tuple[Message, ...], replies: tuple[str, ...]) -> list[float]:
        tokens, _ = chat.prompt([Turn(message.role, message.parts) for message in prompt])
        return [probability(tokens, reply) for reply in replies]

    return weigh


async def play(config: dart.Config, page: Environment, weigh: Weigh, rng: random.Random) -> bool:
    agent, history = create_agent(config), list[Step]()
    for _ in range(config.rollout.max_steps):
        observation = await page.observe()
        prompt = agent.prompt(observation, None, history)
        replies = tuple(f"click {name}" for name in _by_name(observation))
        [reply] = rng.choices(replies, weigh(tuple(prompt), replies))
        [action] = agent.parse(reply, observation)
        if await page.act(action):
            break
        unused = {"token_ids": [], "logprobs": [], "prompt_token_ids": [], "finish_reason": ""}
        times = {"policy_version": 0, "started_at": 0, "ended_at": 0}
        history.append(Step(reply=reply, prompt=prompt, actions=[action], **unused, **times))
    return await page.score("done") >= SUCCESS


async def main(repeats: int, folder: str) -> None:
    config, rng = dart.load_config(CONFIG, [f"run.dir={folder}"]), random.Random(0)
    provider = create_provider(config)
    tasks = {task.id: task for task in provider.tasks()}
    policies: dict[str, Weigh] = {
        "chance": lambda _, replies: [1.0] * len(replies),
        "format only": weigh_by_model(config.policy.model),
    }
    async with anyio.create_task_group() as services:
        await services.start(provider.serve)
        for name, weigh in policies.items():
            wins = defaultdict(list)
            for group in evaluation_groups(config, list(tasks.values()), 0) * repeats:
                async with provider.open(tasks[group.task_id], group.seed) as page:
                    wins[group.task_id].append(await play(config, page, weigh, rng))
            wins["all"] = [win for of_task in wins.values() for win in of_task]
            print(f"{name}:", ", ".join(f"{task} {fmean(won):.0%}" for task, won in wins.items()))
        services.cancel_scope.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(main, parser.parse_args().repeats, scratch)
