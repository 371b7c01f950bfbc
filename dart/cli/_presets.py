"""Where the presets are. It loads nothing, since every command's help names them."""

from pathlib import Path


def presets() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel carries them inside the package, and a checkout beside it.
    folder = package / "_presets" if (package / "_presets").is_dir() else package.parent / "config"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}
