"""The writer's process."""

import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio

from dart._support.blame import PluginError, defined_at, raised_by
from dart._support.files import flush_to_disk
from dart._support.imports import without_collections
from dart.actors import serve_parent
from dart.config import import_code
from dart.config._models import fetch_adapter
from dart.policy._checkpoint import require_whole
from dart.policy.writer import Build, Copy, Download, Downloaded, Fetch, Merge, Write
from dart.policy.writer._download import ModelDownload

_BUILDER = "policy.builder"
_download_of = cache(ModelDownload)


async def _answer(request: Write | Fetch | Download) -> list[str] | str | Downloaded:
    """Blocks the loop, since the parent asks only this."""
    if isinstance(request, Download):
        return _download_of(request.model).progress(request.wait)
    if isinstance(request, Fetch):
        return str(fetch_adapter(request.model) or "")
    return _write(request.job, Path(request.folder))


def _write(job: Build | Merge | Copy, folder: Path) -> list[str]:
    notes = []
    if isinstance(job, Build):
        _build(job, folder)
    elif isinstance(job, Merge):
        notes = _merge(job, folder)
    else:
        _copy(job, folder)
    if not isinstance(job, Copy):  # safetensors writes for the owner alone
        for path in folder.glob("*.safetensors"):
            shutil.copymode(next(folder.glob("*config.json")), path)
    for path in (*folder.rglob("*"), folder):
        flush_to_disk(path)
    return notes


def _merge(job: Merge, folder: Path) -> list[str]:
    with without_collections():  # only this job needs torch
        import torch

        from dart.models._load import find_family
        from dart.models._merge import base_dtype, write_merged

    family = find_family(job.model, {}, job.family, job.config_file)
    wanted = job.dtype
    if wanted == "auto":
        wanted = "" if torch.cuda.is_available() else "float32"
    dtype = getattr(torch, wanted) if wanted else base_dtype(family, job.model)
    return write_merged(family, job.model, dtype, folder)


def _copy(job: Copy, folder: Path) -> None:
    def link_or_copy(source: str, target: str) -> None:
        if job.links and source.endswith(".safetensors"):
            with suppress(OSError):  # such as across file systems
                os.link(source, target)
                return
        shutil.copy(source, target)

    shutil.copytree(
        job.source,
        folder,
        ignore=shutil.ignore_patterns("state", ".*"),
        copy_function=link_or_copy,
        dirs_exist_ok=True,
    )
    require_whole(Path(job.source), job.source)  # its run may have been deleting it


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
    anyio.run(serve_parent, Write | Fetch | Download, _answer)
