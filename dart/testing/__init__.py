"""A stand-in for the emulator server, to try a config without VMs."""

from dart.testing._emulator import EmulatorServer
from dart.testing._guest import FakeGuest

__all__ = ["EmulatorServer", "FakeGuest"]
