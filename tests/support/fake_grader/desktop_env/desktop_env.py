"""The surface of desktop-env that dart drives. A task's `python` entries say what to do."""

import os
from pathlib import Path
from types import SimpleNamespace

import requests

create_vm_manager_and_provider = None


class DesktopEnv:
    def __init__(self, path_to_vm, cache_dir, **_):
        host, port, *_ = create_vm_manager_and_provider()[1].get_ip_address(path_to_vm).split(":")
        self.cache_dir = cache_dir
        self._names = {"vm": f"http://{host}:{port}", "folder": Path(cache_dir)}
        self._names |= {"os": os, "requests": requests, "Path": Path}
        self.setup_controller = SimpleNamespace(
            setup=self._set_up, reset_cache_dir=str, _execute_setup=None
        )

    def _set_task_info(self, task):
        self.config, self._evaluator = task.get("config", []), task["evaluator"]

    def _set_up(self, steps):
        for step in steps:
            exec(step["parameters"].get("python", ""), self._names)
        return True

    def evaluate(self):
        return eval(self._evaluator["python"], self._names)
