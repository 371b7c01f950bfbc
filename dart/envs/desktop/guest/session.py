"""The desktop as the coordinator drives it."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

from . import home, processes
from .devices import Devices
from .display import Display


class Session:
    def __init__(
        self, screen: list[int], after_reset: float, after_action: float, longest_wait: float
    ) -> None:
        self.display = Display(screen, longest_wait)
        self._devices = Devices(self.display, self.settle)
        self._after_reset = after_reset
        self._after_action = after_action
        self._longest_wait = longest_wait
        home.furnish()
        self.display.start()

    def start(self, files: dict[str, str], commands: list[list[str]]) -> None:
        for name, content in files.items():
            if name.endswith("/"):
                (home.HOME / name).mkdir(parents=True, exist_ok=True)
            else:
                home.write(home.HOME / name, base64.b64decode(content))
        for command in commands:
            self.open_window(command)
        if not commands:
            processes.settle(self._after_reset, self._longest_wait, is_start=True)

    def open_window(self, command: Sequence[str]) -> None:
        before = set(self.display.windows())
        process = processes.launch(command)

        def has_opened() -> bool:
            if process.poll():
                raise OSError(f"{command[0]} exited with code {process.returncode}")
            return not before.issuperset(self.display.windows())

        self.display.wait_until(f"the window of {command[0]}", has_opened)
        processes.settle(self._after_reset, self._longest_wait, is_start=True)

    def act(self, action: dict[str, Any]) -> None:
        self.display.try_to(partial(self._devices.perform, action))
        self.settle()
        self.display.try_to(self.display.start)  # if the action has ended it

    def state(self) -> dict[str, Any]:
        state = home.read_home()
        display = self.display

        def add_windows() -> None:
            state["windows"] = [display.title(window) for window in display.windows()]
            state["active_window"] = display.title(display.active_window())

        display.try_to(add_windows)
        return state

    def settle(self) -> None:
        processes.settle(self._after_action, self._longest_wait)
