"""Steps whose replies came from a recording or a script."""

from dart.records import Message, Step


def unsampled_step(prompt: list[Message], reply: str) -> Step:
    """Make a step that no server sampled, to stand in an agent's history."""
    return Step(
        prompt=prompt,
        reply=reply,
        policy_version=0,
        token_ids=[],
        logprobs=[],
        prompt_token_ids=[],
        finish_reason="stop",
        started_at=0,
        ended_at=0,
    )
