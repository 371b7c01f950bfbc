"""How far a run's samples at version 0 lie from the adapter it started from, under plain PEFT.

python bench/starting_point.py RUN_DIR ADAPTER
"""

import argparse
import statistics
from pathlib import Path

import anyio
import torch
from peft import AutoPeftModelForCausalLM

from dart.store import open_for_reading


async def first_steps(run: Path, count: int) -> list:
    episodes = []
    async with open_for_reading(run) as reader:
        await reader.each_episode(episodes.append)
    return [step for one in episodes for step in one.steps if step.policy_version == 0][:count]


@torch.no_grad()
def report(name: str, model, steps: list) -> None:
    gaps = []
    for step in steps:
        reply = list(step.token_ids)
        tokens = torch.tensor([[*step.prompt_token_ids, *reply[:-1]]])
        logprobs = model(tokens, logits_to_keep=len(reply)).logits[0].log_softmax(-1)
        gaps += (logprobs[range(len(reply)), reply] - torch.tensor(step.logprobs)).abs().tolist()
    mean = statistics.fmean(gaps)
    print(f"{name:<28} largest {max(gaps):.1e}, mean {mean:.1e} over {len(gaps)} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("--steps", type=int, default=24)
    arguments = parser.parse_args()
    steps = anyio.run(first_steps, arguments.run, arguments.steps)
    adapted = AutoPeftModelForCausalLM.from_pretrained(arguments.adapter, dtype=torch.float32)
    with adapted.eval().disable_adapter():
        report("the base model", adapted, steps)
    merged = adapted.merge_and_unload()
    report("merged", merged, steps)
    for parameter in merged.parameters():
        parameter.data = parameter.data.bfloat16().float()
    report("merged, stored in bfloat16", merged, steps)


if __name__ == "__main__":
    main()
