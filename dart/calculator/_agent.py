"""A tool-calling loop on the official client. All episodes share one calculator process."""

import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from dart.actors import boundary, deadline, watchdog
from dart.config import Needs

if TYPE_CHECKING:  # slow to load, and the calculator's own process needs few of them
    from mcp import Client
    from openai import AsyncOpenAI

    from dart import AgentFunction, Endpoint

_TOOL_TIMEOUT = 60
# After one example, a model this small makes a right call once in 200 tries.
_EXAMPLES = (
    ("A bus goes 315 km a day. How far in 24 days?", "315*24", "7560"),
    ("A tank has 642 litres and leaks 57. How many stay?", "642-57", "585"),
    ("28 girls divide 4900 stamps. How many for each?", "4900/28", "175"),
    ("A farm has 481 cows and gets 76 more. How many in all?", "481+76", "557"),
)


@Needs(extras=["calculator"])
@asynccontextmanager
async def agent() -> AsyncIterator["AgentFunction"]:
    """Start the calculator, and yield the `AgentFunction` that answers a row's `question`.

    All episodes share the one calculator process.
    """
    from mcp import Client, StdioServerParameters
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    program = StdioServerParameters(command=sys.executable, args=["-m", "dart.calculator"])
    http = DefaultAsyncHttpxClient(trust_env=False)  # no proxy leads to loopback
    async with (
        Client(program) as calculator,
        AsyncOpenAI(api_key="each episode has its own", http_client=http, timeout=None) as client,
        anyio.create_task_group() as tasks,
    ):
        listed = (await calculator.list_tools()).tools
        tools = [{"type": "function", "function": _describe(tool)} for tool in listed]
        probe = partial(_use, calculator, "calculate", {"expression": "1"})
        tasks.start_soon(partial(watchdog, "the calculator", probe, interval=1, misses=2))
        yield partial(_solve, client, calculator, tools)
        tasks.cancel_scope.cancel()


async def _solve(
    client: "AsyncOpenAI",
    calculator: "Client",
    tools: list[Any],
    task: dict[str, Any],
    endpoint: "Endpoint",
) -> str:
    """It ends with an answer, or when the gateway refuses a call past `rollout.max_steps`."""
    client = client.with_options(base_url=endpoint.base_url, api_key=endpoint.api_key)
    messages: list[Any] = [*_opening(), {"role": "user", "content": str(task["question"])}]
    while True:
        reply = await client.chat.completions.create(model="any", messages=messages, tools=tools)
        if not (message := reply.choices[0].message).tool_calls:
            return message.content or ""
        messages.append(message.to_dict())
        for call in message.tool_calls:
            assert call.type == "function"
            result = await _use(calculator, call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def _opening() -> Iterator[dict[str, Any]]:
    yield {"role": "system", "content": "Use the calculator, then reply with only the answer."}
    for number, (question, expression, result) in enumerate(_EXAMPLES):
        function = {"name": "calculate", "arguments": json.dumps({"expression": expression})}
        call = {"id": f"example{number}", "type": "function", "function": function}
        yield {"role": "user", "content": question}
        yield {"role": "assistant", "tool_calls": [call]}
        yield {"role": "tool", "tool_call_id": call["id"], "content": result}
        yield {"role": "assistant", "content": result}


async def _use(calculator: "Client", name: str, arguments: dict[str, Any]) -> str:
    """A wrong call is the model's doing, and gets an answer. A dead calculator raises."""
    if name != "calculate" or not isinstance(arguments.get("expression"), str):
        return 'Error: use calculate(expression="...")'
    with boundary("calculator"), deadline(_TOOL_TIMEOUT, "the calculator"):
        result = await calculator.call_tool(name, {"expression": arguments["expression"]})
    return "".join(part.text for part in result.content if part.type == "text")


def _describe(tool: Any) -> dict[str, Any]:
    """Without the schema's titles, which would only lengthen every prompt."""
    types = {name: {"type": one["type"]} for name, one in tool.input_schema["properties"].items()}
    schema = {"type": "object", "properties": types}
    return {"name": tool.name, "description": tool.description, "parameters": schema}
