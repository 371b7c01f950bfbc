"""A stand-in for the emulator server, to try a config without VMs."""

from dart.rehearsal._emulator import EmulatorServer
from dart.rehearsal._guest import PretendGuest

__all__ = ["EmulatorServer", "PretendGuest"]
