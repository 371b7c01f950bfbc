"""The needs that a run stores for its reports, which must not import a plug-in."""

from collections.abc import Mapping
from typing import Any

import msgspec

from dart.config._gpus import gpus_in_turns
from dart.config._kinds import NO_ENVIRONMENT, built_in_needs, needs_of
from dart.config._schema import Config


class StoredNeeds(msgspec.Struct, frozen=True, kw_only=True):
    """What reports need to know of a run's agent and environment. A new field needs a default."""

    uses_gateway: bool
    slot_name: str
    off_screen: str | None = None
    shares_gpus: bool = False
    """Whether sampling and training take turns on a GPU."""
    rewrites_replies: bool
    """Whether the agent declares a `training_reply`."""


def needs_to_store(config: Config) -> StoredNeeds:
    """Return what is kept as `needs` among a run's settings."""
    needs = needs_of(config)
    return StoredNeeds(
        uses_gateway=config.uses_gateway,
        slot_name=needs.slot_name,
        off_screen=needs.off_screen,
        shares_gpus=bool(gpus_in_turns(config)),
        rewrites_replies=needs.training_reply is not None,
    )


def stored_needs(settings: Mapping[str, Any]) -> StoredNeeds:
    """Read the needs from a run's settings. What an older run did not store, its kinds tell."""
    env_kind = settings.get("env", {}).get("kind", "")
    agent_kind = settings.get("agent", {}).get("kind", "")
    environment = built_in_needs("env", env_kind)
    by_kind = {
        "uses_gateway": env_kind == NO_ENVIRONMENT,
        "slot_name": environment.slot_name,
        "off_screen": environment.off_screen,
        "rewrites_replies": built_in_needs("agent", agent_kind).training_reply is not None,
    }
    return msgspec.convert(by_kind | settings.get("needs", {}), StoredNeeds)
