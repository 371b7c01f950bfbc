"""What `dart plan` is told about the machine and the work."""

from typing import Annotated, Literal

from msgspec import Meta

from dart.config._section import Count, NonNegative, Positive, Section, Share


class PlanConfig(Section, frozen=True, kw_only=True):
    max_vms: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """The most VMs to consider. By default four times `env.max_concurrent`."""
    card: Literal["h200", "h100", "a100", "l40s", "a6000", "rtx4090", "rtx3090"] | None = None
    """The kind of GPU that times and memory are estimated for. By default this machine's, or else
    `h100`."""
    share_of_peak: Share = 0.3
    """The share of that card's peak that the learner reaches, as `python -m bench.gpu` reports."""
    boot: NonNegative | None = None
    """Seconds for a VM to boot. Every time here is a median."""
    setup: NonNegative | None = None
    """Seconds from then to the first settled screen."""
    generate: Positive | None = None
    """Seconds for one model call on a server that is not full."""
    act: NonNegative | None = None
    """Seconds from a reply to the next settled screen."""
    score: NonNegative | None = None
    """Seconds to score an episode."""
    stop: NonNegative | None = None
    """Seconds to stop a VM."""
    update: Positive | None = None
    """Seconds for one update, on `train.gpus`."""
    publish: NonNegative | None = None
    """Seconds for one server to load new weights."""
    spread: Annotated[float, Meta(ge=0, le=2)] = 0.5
    """The sigma of the log-normal times of an episode's phases; 0 makes them constant."""
    steps: tuple[Annotated[int, Meta(ge=1, le=1000)], ...] = ()
    """The fewest and the most steps of an episode."""
    server_calls: Count | None = None
    """Calls that one model server takes at once before further ones wait."""
    signal: Share | None = None
    """The share of groups whose rewards differ."""
