"""Which results each setting can change. A new setting must be entered in one of these lists."""


def _keys(**sections: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for section in sections for name in sections[section].split())


FIXED = _keys(policy="model", run="seed", env="kind", agent="kind")
"""A run with results refuses a change of these, and `dart eval` takes another folder."""

CHOOSE_TASKS = _keys(tasks="names file generator root", eval="file held_out split_seed")
"""These count only through the tasks that they give."""

ADDED_TO_EVALUATIONS = _keys(
    env="settle_after_reset settle_after_action reload",
    osworld="python",
    policy="tool_parser vllm_args",
)
"""These change every episode, and are not in release 0.1.0's fingerprint of an evaluation."""

CHANGE_SCORES = _keys(
    reward="episode options",
    judge="model rubric rubric_file max_score weight score_weight max_images max_tokens options",
)
"""These change every episode's reward. Each enters a fingerprint only when it is set."""

CHANGE_ONLY_GROUP_SCORES = _keys(reward="group")
"""Likewise, but for training episodes alone."""

CHANGE_EPISODES = ADDED_TO_EVALUATIONS + _keys(
    env="observe options",
    osworld="upstream_rules",
    agent="""command reward spent_reward max_images drop_images max_texts language offer_call_user
        page_text click_by allow_shell options""",
    policy="family max_pixels processor template max_tokens",
    rollout="max_steps",
)
"""These change how any episode is played or scored, in training and in evaluations."""

CHANGE_ONLY_EVALUATIONS = _keys(eval="episodes repeats temperature")

CHANGE_ONLY_TRAINING_EPISODES = _keys(policy="temperature")

CHANGE_NO_EPISODE = _keys(
    run="dir backend outage_timeout",
    env="urls token max_concurrent max_starting timeout browser",
    osworld="boot_timeout cache docker image disk",
    agent="timeout reward_process",
    policy="""builder urls api_key gpus tensor_parallel vllm start_timeout max_concurrent timeout
        device""",
    rollout="group_size passes max_attempts success_at",
    reward="timeout",
    judge="url api_key max_attempts max_concurrent timeout",
    eval="every",
)
"""These say where, how fast or how often episodes are played. A deadline gives only faults."""

SECTIONS_THAT_CHANGE_NO_EPISODE = ("store", "warmup", "train", "teacher", "data", "metrics", "plan")
"""Training reaches an evaluation only through the weights, which are named apart."""
