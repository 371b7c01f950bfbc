"""OSWorld's VMs, started through Docker's API with no emulator server."""

from dart.envs.osworld.docker._fetch import describe_daemon, fetch_image_and_disk
from dart.envs.osworld.docker._pool import DockerPool

__all__ = ["DockerPool", "describe_daemon", "fetch_image_and_disk"]
