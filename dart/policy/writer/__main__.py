"""The writer's process."""

import shutil
from pathlib import Path

import anyio

from dart._support.blame import PluginError, defined_at, raised_by
from dart._support.files import flush_to_disk
from dart.actors import serve_parent
from dart.config import import_code
from dart.policy.writer import Build, Write

_BUILDER = "policy.builder"


async def _answer(request: Write) -> list[str]:
    """Blocks the loop, since the parent asks only this."""
    return _write(request)


def _write(request: Write) -> list[str]:
    folder = Path(request.folder)
    _build(request.job, folder)
    for path in folder.glob("*.safetensors"):
        shutil.copymode(next(folder.glob("*config.json")), path)  # written for its owner alone
    for path in (*folder.rglob("*"), folder):
        flush_to_disk(path)
    return []


def _build(job: Build, folder: Path) -> None:
    place = f"{job.config_file or 'config'}: {_BUILDER}"
    beside = Path(job.config_file).parent if job.config_file else None
    builder = import_code(job.function, place, beside)
    try:
        builder(folder)
    except (Exception, SystemExit) as exception:
        raise raised_by(_BUILDER, builder, exception) from exception
    if not any((folder / name).is_file() for name in ("config.json", "adapter_config.json")):
        raise PluginError(
            f"{defined_at(builder)}: {_BUILDER} wrote no config.json. It must save a model and "
            "its tokenizer into the folder that it is given."
        )


if __name__ == "__main__":
    anyio.run(serve_parent, Write, _answer)
