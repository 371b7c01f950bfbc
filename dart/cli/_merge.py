"""`dart merge`."""

import tempfile
from pathlib import Path

import anyio

from dart.cli._exit import FINISHED, INTERRUPTED
from dart.cli._signals import until_signalled
from dart.cli._terminal import Lines
from dart.config import ConfigError, names_code, require_extra
from dart.config._models import is_adapter, may_be_hub_adapter, refuse_run_folder
from dart.policy.writer import Copy, Merge, write_model


def merge(checkpoint: str, out: Path, dtype: str | None, family: str) -> int:
    is_empty_folder = out.is_dir() and not any(out.iterdir())
    if out.exists() and not is_empty_folder:
        raise ConfigError(f"{out}: exists, and dart overwrites nothing. Choose another --out.")
    job = _job(checkpoint, dtype, family)
    folder = out.resolve()

    async def write() -> list[str]:
        with tempfile.TemporaryDirectory(prefix="dart-") as logs:
            return await write_model(job, folder, Path(logs, "merge.log"))

    notes = anyio.run(until_signalled, write, Lines())
    if notes is None:
        return INTERRUPTED
    for note in notes:
        print(f"{note} `--dtype float32` avoids that.")
    size = sum(file.stat().st_size for file in out.glob("*.safetensors"))
    print(f"Wrote {out}, with {size / 2**20:,.1f} MiB of weights.")
    return FINISHED


def _job(checkpoint: str, dtype: str | None, family: str) -> Copy | Merge:
    folder = Path(checkpoint).absolute()
    refuse_run_folder(folder)
    if family and not names_code(family):
        raise ConfigError('--family must look like "package.module:Class". Correct it.')
    is_whole = any(folder.glob("*.safetensors")) and (folder / "config.json").is_file()
    if is_whole and not dtype:
        return Copy(str(folder))
    is_local = is_whole or is_adapter(folder)
    if not (is_local or may_be_hub_adapter(checkpoint)):
        raise ConfigError(
            f"{checkpoint}: holds no adapter or model as safetensors. "
            "Give a folder such as RUN_DIR/checkpoints/v000010, or an adapter's Hugging Face name."
        )
    require_extra("train")
    beside = str(Path("dart merge").absolute())  # the family's module may lie in this folder
    return Merge(str(folder) if is_local else checkpoint, dtype or "", family, beside)
