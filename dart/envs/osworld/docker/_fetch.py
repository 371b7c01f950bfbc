"""The image and the disk that a VM is made from."""

import os
import shutil
import zipfile
from pathlib import Path

import anyio
import httpx
from structlog.typing import FilteringBoundLogger

from dart._support.files import replace_when_whole
from dart.actors import Fault, deadline
from dart.config import Config
from dart.envs.osworld.docker._api import Daemon

KVM = "/dev/kvm"

_DISK = "Ubuntu.qcow2"
_DISK_ROUTE = f"/datasets/xlangai/ubuntu_osworld/resolve/main/{_DISK}.zip"
_DOWNLOAD_TIMEOUT = 6 * 3600
_STALL_TIMEOUT = 120


def disk_of(config: Config) -> Path:
    return config.osworld.disk or config.osworld.cache / _DISK


def has_kvm() -> bool:
    return Path(KVM).exists()


async def describe_daemon(config: Config) -> str:
    """Say how VMs will run, or raise what stops them."""
    daemon = Daemon()
    await daemon.ping()
    if not await daemon.has_image(config.osworld.image):
        advice = f"Run: dart prepare {config.origin.file}"
        raise Fault(f"Docker lacks {config.osworld.image}. {advice}", boundary="environment")
    speed = "with KVM" if has_kvm() else f"and with no {KVM} they will be many times slower"
    return f"{daemon.address} will run the VMs, {speed}"


async def fetch_image_and_disk(config: Config, log: FilteringBoundLogger) -> None:
    daemon = Daemon()
    image = config.osworld.image
    if not await daemon.has_image(image):
        log.info("pulling", message=f"Pulling {image}.")
        await daemon.pull(image)
    disk = disk_of(config)
    if not disk.exists():
        url = os.environ.get("HF_ENDPOINT", "https://huggingface.co") + _DISK_ROUTE
        log.info("downloading", message=f"Downloading the VM's disk, of many GB, into {disk}")
        disk.parent.mkdir(parents=True, exist_ok=True)
        archive = disk.with_suffix(".zip")
        if not archive.exists():
            await _download(url, archive)
        await anyio.to_thread.run_sync(_unpack, archive, disk)


async def _download(url: str, archive: Path) -> None:
    try:
        with deadline(_DOWNLOAD_TIMEOUT, f"downloading {url}"), replace_when_whole(archive) as file:
            async with (
                httpx.AsyncClient(follow_redirects=True, timeout=_STALL_TIMEOUT) as client,
                client.stream("GET", url) as reply,
            ):
                reply.raise_for_status()
                async for chunk in reply.aiter_bytes(2**20):
                    file.write(chunk)
    except httpx.HTTPError as error:
        raise Fault(
            f"could not download {url} ({type(error).__name__}). Try again, or unpack it yourself "
            "and name the file in osworld.disk."
        ) from None


def _unpack(archive: Path, disk: Path) -> None:
    try:
        with (
            zipfile.ZipFile(archive) as files,
            files.open(_DISK) as packed,
            replace_when_whole(disk) as file,
        ):
            shutil.copyfileobj(packed, file, 2**20)
    except (zipfile.BadZipFile, KeyError):
        raise Fault(f"{archive} does not hold {_DISK}. Delete it, and try again.") from None
    archive.unlink()
