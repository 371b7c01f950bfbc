"""OSWorld tasks in VMs that are leased from GUI-Docker-Env's emulator servers."""

from dart.envs.osworld._pool import VmPool
from dart.envs.osworld._provider import OsWorld

__all__ = ["OsWorld", "VmPool"]
