"""`dart init`."""

from pathlib import Path

from dart.cli._exit import FINISHED
from dart.cli._presets import presets
from dart.config import ConfigError, convert_upstream, suggest
from dart.report import printable


def init(preset: str | None, upstream: Path | None) -> int:
    notes: list[str] = []
    target = Path("config.toml")
    if upstream:
        text, notes = convert_upstream(upstream)
        content = text.encode(errors="replace")
    elif preset in presets():
        content = presets()[preset].read_bytes()
    else:
        raise ConfigError(f"There is no preset {preset!r}. {suggest(str(preset), presets())}")
    try:
        if not (target.is_file() and target.read_bytes() == content):
            with target.open("xb") as file:
                file.write(content)
    except FileExistsError:
        raise ConfigError(f"{target}: exists already. Move it, or use another folder.") from None
    except OSError as error:
        raise ConfigError(f"{target}: cannot be written ({error.strerror}).") from None
    done = f"Wrote {target}. Check it with `dart doctor {target}`, then `dart run {target}`."
    print(*map(printable, notes), done, sep="\n")
    return FINISHED
