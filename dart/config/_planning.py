"""What `dart plan` is told about the machine and the work."""

from typing import Annotated, Literal

from msgspec import Meta

from dart.config._section import Count, NonNegative, Positive, Section, Share


class PlanConfig(Section, frozen=True, kw_only=True):
    """What [`dart plan`](gpus.md#planning-a-run) assumes about the machine. Times are medians."""

    max_vms: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """The most VMs that the plan considers. The default is four times `env.max_concurrent`."""
    card: Literal["h200", "h100", "a100", "l40s", "a6000", "rtx4090", "rtx3090"] | None = None
    """The GPU to estimate times and memory for: `h200`, `h100`, `a100`, `l40s`, `a6000`, `rtx4090`
    or `rtx3090`. The default is this machine's, or else `h100`."""
    share_of_peak: Share = 0.3
    """The share of the GPU's peak FLOPs that the learner reaches. `python -m bench.gpu` measures
    it."""
    boot: NonNegative | None = None
    """Seconds for a VM to boot."""
    setup: NonNegative | None = None
    """Seconds from the end of the boot until the first screen has settled."""
    generate: Positive | None = None
    """Seconds for one model call on a server that is not full."""
    act: NonNegative | None = None
    """Seconds from a reply until the next screen has settled."""
    score: NonNegative | None = None
    """Seconds to score an episode."""
    stop: NonNegative | None = None
    """Seconds to stop a VM."""
    update: Positive | None = None
    """Seconds for one update, on `train.gpus`."""
    publish: NonNegative | None = None
    """Seconds for one server to load new weights."""
    spread: Annotated[float, Meta(ge=0, le=2)] = 0.5
    """How much the times of an episode's phases vary, as the sigma of a log-normal distribution. 0
    makes them constant."""
    steps: tuple[Annotated[int, Meta(ge=1, le=1000)], ...] = ()
    """The fewest and the most steps of an episode, as a list of two numbers."""
    server_calls: Count | None = None
    """The number of calls that one model server takes at once. Further calls wait."""
    signal: Share | None = None
    """The share of groups whose rewards differ."""
