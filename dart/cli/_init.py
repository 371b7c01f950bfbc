"""`dart init`."""

from pathlib import Path

from dart.cli._exit import FINISHED
from dart.config import ConfigError, suggest


def presets() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel carries them inside the package, and a checkout beside it.
    folder = package / "_presets" if (package / "_presets").is_dir() else package.parent / "config"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def init(preset: str) -> int:
    if preset not in presets():
        raise ConfigError(f"There is no preset {preset!r}. {suggest(preset, presets())}")
    content, target = presets()[preset].read_bytes(), Path("config.toml")
    try:
        if not (target.is_file() and target.read_bytes() == content):
            with target.open("xb") as file:
                file.write(content)
    except FileExistsError:
        raise ConfigError(f"{target}: exists already. Move it, or use another folder.") from None
    except OSError as error:
        raise ConfigError(f"{target}: cannot be written ({error.strerror}).") from None
    print(f"Wrote {target}. Start with: dart run {target}")
    return FINISHED
