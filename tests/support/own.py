"""Configs for a user's own agent, and an in-process agent whose body each test supplies."""

import json
import sys

from openai import AsyncOpenAI, DefaultAsyncHttpxClient

import dart
from dart.testing import MODEL

HI = [{"role": "user", "content": "Hi"}]
ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
ADD_CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>'
body = None


async def agent(task, endpoint):
    http = DefaultAsyncHttpxClient(verify=False)  # loading certificates takes longer than a test
    async with AsyncOpenAI(**vars(endpoint), http_client=http) as client:
        return await body(client, task)


async def ask(client, messages=HI, **options):
    return await client.chat.completions.create(model="gpt-4o", messages=messages, **options)


def last_said(request):
    return request["messages"][-1]["content"][-1]["text"]


def write_own(folder, server, *, script=None, rows=({"id": "one"},), text=""):
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    kind = 'agent.kind = "support.own:agent"'
    if script:
        (folder / "agent.py").write_text(script)
        kind = f'agent.kind = "command"\nagent.command = ["{sys.executable}", "agent.py"]'
    urls = f'policy.urls = ["{server.url}"]' if server else ""
    (folder / "config.toml").write_text(
        f'run.dir = "run"\ntasks.file = "tasks.jsonl"\n{kind}\npolicy.model = "{MODEL}"\n{urls}\n'
        f"rollout.group_size = 2\nrollout.max_steps = 4\n{text}"
    )
    return folder / "config.toml"


def own_config(folder, server, *overrides, **options):
    return dart.load_config(write_own(folder, server, **options), overrides)
