"""From `agent.kind` and `env.kind` to the code that they name, and to what it declares."""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from dart.config._code import load_code, names_code
from dart.config._needs import NO_NEEDS, Needs, declared_by
from dart.config._schema import Config

Role = Literal["agent", "env"]
"""The section whose `kind` is meant."""

NO_ENVIRONMENT = "none"

SHORT_NAMES: dict[Role, dict[str, str]] = {
    "agent": {
        "plain": "dart.agents._plain:PlainAgent",
        "clicker": "dart.agents._clicker:Clicker",
        "verbatim": "dart.agents._verbatim:Verbatim",
        "uitars": "dart.agents.uitars:UiTars",
        "qwen-json": "dart.agents.computer_use:QwenJson",
        "qwen-xml": "dart.agents.computer_use:QwenXml",
        "pyautogui": "dart.agents.computer_use:PyAutoGui",
        "chat": "dart.gateway.chat:create_chat_player",
        "command": "dart.gateway._command:Command",
    },
    "env": {
        "miniwob": "dart.envs.miniwob:create",
        "osworld": "dart.envs.osworld:create",
        "desktop": "dart.envs.desktop:create",
        "web": "dart.envs.web:create",
        "gymnasium": "dart.envs.gymnasium:create",
        NO_ENVIRONMENT: "dart.gateway:create_gateway_player",
    },
}
"""dart's own kinds. `load_config` imports these modules, so they must import nothing slow."""


def kind_of(config: Config, role: Role) -> str:
    """Return `agent.kind` or `env.kind`, as it was written."""
    return config.agent.kind if role == "agent" else config.env.kind


def is_built_in(config: Config, role: Role) -> bool:
    """Tell whether the kind is a short name, and so not the user's own code."""
    return kind_of(config, role) in SHORT_NAMES[role]


def uses_gateway(config: Config) -> bool:
    """Tell whether the agent plays whole episodes, with no environment of dart's."""
    return config.env.kind == NO_ENVIRONMENT


def is_chat(config: Config) -> bool:
    """Tell whether an episode is one reply to a row's prompt, with no agent of the user's."""
    return config.agent.kind == "chat"


def may_play_alone(config: Config) -> bool:
    """Tell whether the agent can do without an environment. The user's own code is taken to."""
    return built_in_needs("agent", config.agent.kind).plays_alone or ":" in config.agent.kind


def load_kind(config: Config, role: Role) -> Callable[..., Any]:
    """Import the class or function that the kind names, or raise `ConfigError`."""
    if is_built_in(config, role):
        return _import(SHORT_NAMES[role][kind_of(config, role)])
    return load_code(config, f"{role}.kind")


def built_in_needs(role: Role, kind: str) -> Needs:
    """Return what a short name declares, and nothing for any other kind. No plug-in is imported."""
    if reference := SHORT_NAMES[role].get(kind):
        return declared_by(_import(reference))
    return NO_NEEDS


def needs_of(config: Config) -> Needs:
    """Return what the agent and the environment declare together. It may import a plug-in."""
    return _merged(declared(config, "env"), declared(config, "agent"))


def pixel_limit(config: Config) -> int | None:
    """Return what dart shrinks screenshots to, or None if the model's processor is set to do it."""
    image_settings = needs_of(config).image_settings
    limit = config.policy.max_pixels
    if image_settings and image_settings(config).get("max_pixels") == limit:
        return None
    return limit


def uses_shell(config: Config) -> bool:
    """Tell whether the agent's shell commands run. It may import a plug-in."""
    if not config.agent.allow_shell:
        return False
    return declared(config, "agent").shell and declared(config, "env").shell


def declared(config: Config, role: Role) -> Needs:
    """Return what the agent or the environment declares. It may import a plug-in."""
    kind = kind_of(config, role)
    if not names_code(kind):
        return built_in_needs(role, kind)
    # A plug-in that cannot be imported declares nothing here. `load_kind` says what is wrong.
    with suppress(Exception):
        is_imported = kind.partition(":")[0] in sys.modules
        return declared_by(_import(kind) if is_imported else load_kind(config, role))
    return NO_NEEDS


def _import(reference: str) -> Callable[..., Any]:
    module, _, name = reference.partition(":")
    code: Callable[..., Any] = getattr(importlib.import_module(module), name)
    return code


@lru_cache(maxsize=16)
def _merged(env: Needs, agent: Needs) -> Needs:
    """Where both declare a field, the agent's counts. Their extras add up."""
    changes = {
        field.name: getattr(agent, field.name)
        for field in dataclasses.fields(Needs)
        if getattr(agent, field.name) != getattr(NO_NEEDS, field.name)
    }
    changes["extras"] = (*env.extras, *agent.extras)
    return dataclasses.replace(env, **changes)
