"""How large a task table may be."""

from dart.config import ConfigError

MAX_ROWS = 500_000
MAX_ROWS_WITH_REPEATS = 2_000_000
MAX_FILE_MIB = 256
"""For one file, once it is unpacked."""
MAX_JSON_MIB = 1024
"""For all of a table's distinct rows, as JSON."""
MAX_JSON_MIB_WITH_REPEATS = 2048


def over_the_limit(source: object, limit: str) -> ConfigError:
    """Return the refusal of a table that has more than `limit`, which is in words."""
    return ConfigError(f"{source}: has over the limit of {limit}. Take a sample of it.")


def too_many_rows(source: object) -> ConfigError:
    """Return the refusal of a table that has more than `MAX_ROWS_WITH_REPEATS` rows."""
    return over_the_limit(source, f"{MAX_ROWS_WITH_REPEATS:,} rows, counting repeats")
