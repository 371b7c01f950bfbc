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
        files = {target: text.encode(errors="replace")}
    elif preset in presets():
        source = presets()[preset]
        files = {target: source.read_bytes()} | _companions(source)
    else:
        raise ConfigError(f"There is no preset {preset!r}. {suggest(str(preset), presets())}")
    missing = {path: content for path, content in files.items() if not _is_written(path, content)}
    for path, content in missing.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(content)
        except OSError as error:
            raise ConfigError(f"{path}: cannot be written ({error.strerror}).") from None
    written = " and ".join(dict.fromkeys(path.parts[0] for path in files))
    done = f"Wrote {written}. Check it with `dart doctor {target}`, then `dart run {target}`."
    print(*map(printable, notes), done, sep="\n")
    return FINISHED


def _companions(preset: Path) -> dict[Path, bytes]:
    """The files in the folder that has the preset's name, if there is one."""
    paths = sorted(path for path in preset.with_suffix("").rglob("*") if path.is_file())
    return {path.relative_to(preset.parent): path.read_bytes() for path in paths}


def _is_written(path: Path, content: bytes) -> bool:
    if not (path.exists() or path.is_symlink()):
        return False
    if path.is_file() and path.read_bytes() == content:
        return True
    raise ConfigError(f"{path}: exists already. Move it, or use another folder.")
