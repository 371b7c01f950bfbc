"""The needs that a run stores for its reports, which must not import a plug-in."""

from collections.abc import Mapping
from typing import Any

import msgspec

from dart.config._kinds import NO_ENVIRONMENT, built_in_needs, needs_of
from dart.config._schema import Config


class StoredNeeds(msgspec.Struct, frozen=True, kw_only=True):
    """What reports need to know of a run's agent and environment. A new field needs a default."""

    uses_gateway: bool
    slot_name: str
    rewrites_replies: bool
    """Whether the agent declares a `training_reply`."""


def needs_to_store(config: Config) -> StoredNeeds:
    """Return what is kept as `needs` among a run's settings."""
    needs = needs_of(config)
    return StoredNeeds(
        uses_gateway=config.uses_gateway,
        slot_name=needs.slot_name,
        rewrites_replies=needs.training_reply is not None,
    )


def stored_needs(settings: Mapping[str, Any]) -> StoredNeeds:
    """Read the needs from a run's settings. An older run has none, so its kinds tell them."""
    if "needs" in settings:
        return msgspec.convert(settings["needs"], StoredNeeds)
    env_kind = settings.get("env", {}).get("kind", "")
    agent_kind = settings.get("agent", {}).get("kind", "")
    return StoredNeeds(
        uses_gateway=env_kind == NO_ENVIRONMENT,
        slot_name=built_in_needs("env", env_kind).slot_name,
        rewrites_replies=built_in_needs("agent", agent_kind).training_reply is not None,
    )
