"""Makes sure that nothing which a model only thought of is acted on."""

import re

import httpx
import msgspec
from msgspec.structs import replace

from dart._support.reasoning import CLOSING, OPENING, split_reasoning
from dart.policy._protocol import Completion
from dart.policy._server_client import Refused, ServerClient

_CALL = "<tool_call>"
_LIKE_A_CALL = re.compile(r'<tool_call>|<function=|<bash>|```|\{\s*"name"')
"""How a call may begin, in any form that dart's agents read."""
_ENDING_TOKENS = 5
_MAX_ENDINGS = 256


class _Detokenized(msgspec.Struct):
    prompt: str


class PromptEndings:
    """Knows whether a server's chat template has opened a think block for the reply."""

    def __init__(self, server_client: ServerClient, model: str) -> None:
        self._server_client = server_client
        self._model = model
        self._opens_thought: dict[tuple[int, ...], bool] = {}
        """By a prompt's last tokens, which the template writes, so that there are few."""

    async def mark_open_thought(
        self, client: httpx.AsyncClient, completion: Completion
    ) -> Completion:
        """Put the opening tag before a reply that never left the block which its prompt opened."""
        text = completion.text
        # A server's reasoning parser removes the tags, also from around no reasoning at all.
        was_closed = CLOSING in "".join(completion.token_texts) and not completion.tool_calls
        is_clear = completion.reasoning or was_closed or CLOSING in text or OPENING in text
        has_call = completion.tool_calls or _LIKE_A_CALL.search(text)
        is_at_risk = has_call or completion.finish_reason == "length"
        ending = tuple(completion.prompt_token_ids[-_ENDING_TOKENS:])
        if is_clear or not (is_at_risk and ending and await self._ends_in_thought(client, ending)):
            return completion
        return replace(completion, text=f"{OPENING}\n{text}", reasoning=text.strip())

    async def _ends_in_thought(self, client: httpx.AsyncClient, ending: tuple[int, ...]) -> bool:
        opens = self._opens_thought.get(ending)
        if opens is None:
            opens = (await self._spell(client, ending)).rstrip().endswith(OPENING)
            if len(self._opens_thought) < _MAX_ENDINGS:
                self._opens_thought[ending] = opens
        return opens

    async def _spell(self, client: httpx.AsyncClient, tokens: tuple[int, ...]) -> str:
        """Return the tokens' text, or nothing if the server has no route for that."""
        try:
            reply = await self._server_client.post(
                client, "/detokenize", model=self._model, tokens=tokens
            )
            return msgspec.json.decode(reply, type=_Detokenized).prompt
        except msgspec.DecodeError:
            return ""
        except Refused as refusal:
            if refusal.retryable:
                raise
            return ""


def without_calls_in_thought(completion: Completion) -> Completion:
    """Take back the calls that a server with no reasoning parser has read inside the reasoning.

    Such a server ends the text at the first call, so the rest is known only from the tokens.
    """
    reasoning, answer = split_reasoning(completion.text)
    is_closed = CLOSING in completion.text or (answer and not reasoning)
    if is_closed or not completion.text or not completion.tool_calls:
        return completion
    spelled = completion.token_texts
    whole = "".join(spelled if completion.finish_reason == "length" else spelled[:-1])
    whole = f"{OPENING}\n{whole.lstrip().removeprefix(OPENING).lstrip()}"
    reasoning, answer = split_reasoning(whole if spelled else completion.text)
    made = answer.count(_CALL)
    calls = completion.tool_calls[-made:] if made else []
    text = whole.removesuffix(answer) + answer.partition(_CALL)[0] if spelled else completion.text
    is_demoted = not calls and completion.finish_reason == "tool_calls"
    return replace(
        completion,
        text=text.strip(),
        reasoning=reasoning,
        tool_calls=calls,
        finish_reason="stop" if is_demoted else completion.finish_reason,
    )
