"""trl's side: `python -m bench.peer._trl FOLDER SEED UPDATES`.

Its defaults suit a GPU. Here it computes in float32 on every core, keeps its activations, and
neither logs nor saves on the way.
"""

import sys
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

import dart
from bench.peer.task import compute_score, training_rows
from dart._support.environment import usable_cores

CONFIG = Path(__file__).with_name("config.toml")


def reward(completions: list, reward_model: list, **_: object) -> list[float]:
    return [
        compute_score(completion[0]["content"], row["ground_truth"])
        for completion, row in zip(completions, reward_model, strict=True)
    ]


def main(folder: str, seed: int, updates: int) -> None:
    config = dart.load_config(CONFIG)
    train = config.train
    torch.set_num_threads(usable_cores())
    settings = GRPOConfig(
        output_dir=folder,
        seed=seed,
        max_steps=updates,
        num_generations=config.rollout.group_size,
        per_device_train_batch_size=config.rollout.group_size,
        gradient_accumulation_steps=train.groups_per_update,
        max_completion_length=config.policy.max_tokens,
        learning_rate=train.learning_rate,
        lr_scheduler_type="constant",
        max_grad_norm=train.max_grad_norm,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        logging_steps=updates,
        save_strategy="no",
        report_to="none",
    )
    lora = LoraConfig(r=train.lora_rank, lora_alpha=train.lora_alpha, target_modules="all-linear")
    trainer = GRPOTrainer(
        config.policy.model,
        reward_funcs=reward,
        args=settings,
        train_dataset=Dataset.from_list(training_rows()),
        peft_config=lora,
    )
    trainer.train()
    trainer.save_model(folder)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
