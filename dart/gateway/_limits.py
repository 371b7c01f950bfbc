"""How many agents can run at once within the limit on open files."""

import resource

from dart.config import Config, ConfigError

_SPARE_FILES = 64
_FILES_PER_AGENT = 6
"""A command's input, output, lifeline and process handle, and a connection on each side."""
_FILES_PER_REWARD = 2
"""A reward worker's connection and lifeline."""


def agents_at_once(config: Config) -> tuple[int, str]:
    """Return `env.max_concurrent`, or a lower number with a warning that says why."""
    wanted = config.env.max_concurrent
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    each = _FILES_PER_AGENT + (_FILES_PER_REWARD if config.agent.reward else 0)
    needed = _SPARE_FILES + each * wanted
    if limit == resource.RLIM_INFINITY or limit >= needed:
        return wanted, ""
    advice = f"For env.max_concurrent = {wanted}, raise the hard limit (ulimit -Hn) to {needed}."
    fitting = (limit - _SPARE_FILES) // each
    if fitting < 1:
        raise ConfigError(f"dart may open only {limit} files, too few for one agent. {advice}")
    return fitting, f"Running {fitting} agents at once, as dart may open {limit} files. {advice}"
