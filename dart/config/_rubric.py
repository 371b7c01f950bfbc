"""The judge's rubric, from `judge.rubric_file`."""

from msgspec.structs import replace

from dart.config._code import place_of
from dart.config._problems import ConfigError, read_text
from dart.config._schema import Config


def with_rubric(config: Config) -> Config:
    """Return `config` with the rubric's text in place of its file's name.

    The file is thereby read once, and what it holds enters the fingerprints.
    """
    if not (config.judge and config.judge.rubric_file):
        return config
    path = config.judge.rubric_file
    place = place_of(config, "judge.rubric_file")
    try:
        rubric = read_text(path, max_mib=1)
    except ConfigError as error:
        raise ConfigError(f"{place} names {error}") from None
    if not rubric.strip():
        raise ConfigError(f"{place} names {path}, which is empty. Write the rubric into it.")
    return replace(config, judge=replace(config.judge, rubric=rubric, rubric_file=None))
