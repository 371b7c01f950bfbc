"""Small projects as a user writes them. Their text is hashed into fingerprints: do not edit it."""

import json
import sys
from contextlib import contextmanager

from dart.testing import completion

PLUGINS = """
from contextlib import asynccontextmanager

import httpx

import dart
from dart.records import Action, Message, Observation, Task


class Game(dart.EnvProvider):
    def tasks(self):
        return [Task(name, {"level": 1}, varies=True) for name in self.config.tasks.names]

    @asynccontextmanager
    async def open(self, task, seed):
        yield Round(self.config)


class Round:
    def __init__(self, config):
        self.screen = config.origin.file.with_name("screen.png")
        self.typed = None

    async def observe(self):
        screenshot = self.screen.read_bytes() if self.screen.exists() else None
        return Observation("Type a.", screenshot=screenshot)

    async def act(self, action):
        self.typed = action.text
        return True

    async def score(self, ending):
        return float(self.typed == "a")


class Typist:
    def __init__(self, config):
        pass

    def prompt(self, observation, screenshot, history):
        return [Message("user", (observation.instruction,))]

    def parse(self, reply, observation):
        return [Action("type", text=reply[-1:])]


async def agent(task, endpoint):
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    messages = [{"role": "user", "content": "Add."}]
    headers = {"authorization": f"Bearer {endpoint.api_key}"}
    async with httpx.AsyncClient(base_url=endpoint.base_url, headers=headers) as client:
        listed = (await client.get("/models")).json()["data"][0]
        model = (await client.get(f"/models/{listed['id']}")).json()["id"]
        for _ in range(2):
            body = {"model": model, "messages": messages, "tools": tools}
            answer = (await client.post("/chat/completions", json=body)).json()
            said = answer["choices"][0]["message"]
            result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "5"}
            messages = [*messages, said, result]
    return 1.0


def reward(task, answer):
    return 1.0


def rows():
    return [{"question": "Why?"}, {"question": "How?"}]
"""
ROWS = [
    {"id": "own", "question": "One?"},
    {"id": 7, "question": "Two?"},
    {"id": "twice", "question": "Three?"},
    {"id": "twice", "question": "Four?"},
    {"question": "Fünf?", "answer": {"b": 1.5, "a": [True, None]}},
]
OSWORLD_TASK = {"id": "one", "instruction": "Do it.", "evaluator": {"func": "infeasible"}}

GAME = ["env.kind=released_plugins:Game", "tasks.names=one,two"]
FUNCTION = ["agent.kind=released_plugins:agent", "tasks.file=rows.jsonl"]


def call_a_tool(request):
    """The model's reply that the plug-ins' `agent` expects."""
    return completion('<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>')


def write_project(folder):
    """Gives the config file, to which overrides add the agent, the environment and the tasks."""
    files = {
        "config.toml": 'run.dir = "run"\npolicy.model = "fake-model"\n',
        "released_plugins.py": PLUGINS,
        "agent.py": "print(1)\n",
        "rows.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
        "examples/os/one.json": json.dumps(OSWORLD_TASK),
        "pages/click.html": "<html></html>",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "config.toml"


def as_flags(settings):
    return [f"--set={setting}" for setting in settings]


@contextmanager
def forgetting_plugins():
    """dart refuses a module that an earlier project has imported from another folder."""
    search_path = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = search_path
        sys.modules.pop("released_plugins", None)
