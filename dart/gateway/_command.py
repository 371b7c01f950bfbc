"""An agent that is a program, started once for each episode."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import anyio

from dart.actors import open_process
from dart.config import Config, ConfigError, place_of
from dart.gateway._faults import AgentCrashed, NoReward
from dart.gateway._protocols import Endpoint

MAX_OUTPUT_MIB = 64
_RESULT_BYTES = 2**20
_SHOWN_LINES, _SHOWN_BYTES = 25, 4000
_HOW = 'End it with a line such as {"reward": 1.0}, or set agent.reward.'


class Command:
    def __init__(self, config: Config) -> None:
        self._folder = config.origin.file.parent if config.origin.file else Path.cwd()
        self._command = [_find(config, self._folder), *config.agent.command[1:]]
        self._gives_reward = not config.agent.reward
        self._scratch = config.run.dir / "scratch"

    def __str__(self) -> str:
        return f"{self._command[0]}, started in {self._folder}"

    def clear(self) -> None:
        """Remove what a crash left."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def run(self, task: dict[str, Any], endpoint: Endpoint, output: list[str]) -> Any:
        """However it ends, `output` gets the end of what the program wrote."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
            given, out, errors = (Path(name, file) for file in ("stdin", "stdout", "stderr"))
            given.write_text(json.dumps(task) + "\n")  # ASCII, which reads alike in any locale
            try:
                await self._wait_for(endpoint, given, out, errors)
                text = _end_of(out, _RESULT_BYTES).replace(endpoint.api_key, "***")
            finally:
                for label, path in (("standard output", out), ("standard error", errors)):
                    text_end = _end_of(path, 2 * _SHOWN_BYTES).replace(endpoint.api_key, "***")
                    if shown := "\n".join(text_end[-_SHOWN_BYTES:].splitlines()[-_SHOWN_LINES:]):
                        output.append(f"The end of its {label}:\n{shown}")
        return _reward_in(text) if self._gives_reward else text

    async def _wait_for(self, endpoint: Endpoint, given: Path, out: Path, errors: Path) -> None:
        with given.open("rb") as stdin, out.open("wb") as stdout:
            async with open_process(
                "agent",
                self._command,
                log=errors,
                env=_variables(endpoint),
                grace=2,
                cwd=self._folder,
                stdin=stdin,
                stdout=stdout,
            ) as process:
                code = None
                while code is None:
                    with anyio.move_on_after(0.5):
                        code = await process.wait()
                    if _size(out, errors) > MAX_OUTPUT_MIB * 2**20:
                        raise AgentCrashed(f"the agent wrote over {MAX_OUTPUT_MIB} MiB of output.")
                if code:
                    raise AgentCrashed(f"the agent {await process.how_it_ended()}.")


def _find(config: Config, folder: Path) -> str:
    """On PATH, or else beside dart's own Python, whose environment may not be activated."""
    name = os.path.expanduser(config.agent.command[0])  # noqa: PTH111 - Path would drop a "./"
    wanted = str(folder / name) if "/" in name else name
    if found := shutil.which(wanted) or shutil.which(wanted, path=Path(sys.executable).parent):
        return str(Path(found).absolute())
    raise ConfigError(
        f"{place_of(config, 'agent.command')} starts with {name!r}, which is not a program. "
        'Give the program and each argument apart, as in ["python", "agent.py"].'
    )


def _variables(endpoint: Endpoint) -> dict[str, str]:
    # LangChain and LiteLLM prefer the older name if it is set.
    urls = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), endpoint.base_url)
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    direct = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
    proxies = dict.fromkeys(("no_proxy", "NO_PROXY"), direct)
    return urls | proxies | {"OPENAI_API_KEY": endpoint.api_key, "PYTHONUNBUFFERED": "1"}


def _size(*paths: Path) -> int:
    return sum(path.stat().st_size for path in paths)


def _end_of(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
            return file.read(size).decode("utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return ""


def _reward_in(text: str) -> object:
    try:
        last = json.loads(text.rpartition("\n")[2])
    except (ValueError, RecursionError):
        last = None
    if not (isinstance(last, dict) and "reward" in last):
        raise NoReward(f"the agent's output does not end with a reward. {_HOW}")
    return last["reward"]
