"""Settings of the agent that are wrong in form, or wrong for that kind of agent."""

from collections.abc import Iterator

from dart.config._code import names_code
from dart.config._problems import Conflict, suggest
from dart.config._schema import Config

_BUILT_IN = ("plain", "clicker", "uitars")
_TOOL_PARSERS = ("hermes", "pythonic")
"""Those that dart has itself."""


def agent_conflicts(config: Config) -> Iterator[Conflict]:
    agent, policy = config.agent, config.policy
    if agent.drop_images > agent.max_images:
        yield ("agent.drop_images", "agent.max_images"), "is more than agent.max_images. Lower it."
    if policy.tool_parser not in _TOOL_PARSERS and not policy.gpus:
        advice = suggest(policy.tool_parser, _TOOL_PARSERS)
        yield ("policy.tool_parser", "policy.gpus"), f"cannot be {policy.tool_parser!r}. {advice}"
    if agent.kind not in (*_BUILT_IN, "command") and not names_code(agent.kind):
        advice = suggest(agent.kind, [*_BUILT_IN, "command", "package.module:function"])
        yield ("agent.kind",), f"cannot be {agent.kind!r}. {advice}"
    elif agent.command and agent.kind != "command":
        yield ("agent.command", "agent.kind"), 'needs kind = "command" under [agent]. Add it.'
    else:
        yield from _own(config) if config.uses_gateway else _in_an_environment(config)


def _own(config: Config) -> Iterator[Conflict]:
    agent, tasks = config.agent, config.tasks
    if agent.kind in _BUILT_IN:
        yield ("env.kind", "agent.kind"), 'can be "none" only for your own agent. Set agent.kind.'
    if agent.kind == "command" and not (agent.command and agent.command[0]):
        yield ("agent.command",), 'is missing. Add command = ["python", "agent.py"] under [agent].'
    if any("\0" in part for part in agent.command):
        yield ("agent.command",), "holds a null character. Remove it."
    if tasks.names:
        yield ("tasks.names",), "cannot serve your own agent. Name a table with tasks.file."
    elif not (tasks.file or tasks.generator):
        yield (
            ("tasks.file", "tasks.generator", "tasks.names"),
            'is missing. Add file = "tasks.jsonl" under [tasks], or a JSON, CSV or Parquet file.',
        )
    for key, name in (("agent.reward", agent.reward), ("tasks.generator", tasks.generator)):
        if name and not names_code(name):
            yield (key,), 'must look like "package.module:function". Correct it.'
    if config.data.pool_from:
        yield ("data.pool_from",), "cannot serve your own agent, whose pool is this run. Remove it."


def _in_an_environment(config: Config) -> Iterator[Conflict]:
    if config.agent.kind == "command":
        yield ("env.kind", "agent.kind"), "is set, and a command plays without one. Remove it."
        return
    given = {"agent.reward": config.agent.reward, "tasks.generator": config.tasks.generator}
    for key in (key for key, name in given.items() if name):
        yield (key, "agent.kind"), "is only for your own agent, with no env.kind. Remove it."
