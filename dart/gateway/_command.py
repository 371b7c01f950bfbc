"""An agent that is a program, started once for each episode."""

import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio

from dart._support.environment import EXHAUSTION_ERRNOS
from dart.actors import open_process
from dart.actors._errors import masked
from dart.config import Config, ConfigError, Conflict, Needs, folder_of, place_of
from dart.gateway._faults import AgentCrashed, AgentKilled, NoReward
from dart.gateway._own_reward import is_reward_optional, names_a_reward
from dart.gateway._protocols import Endpoint
from dart.gateway._runner import AgentRunner
from dart.gateway._variables import client_variables

MAX_OUTPUT_MIB = 64
_MAX_OPTIONS_KIB = 100  # Linux allows a variable 128
_RESULT_BYTES = 2**20
_ROOM_BYTES = 2**14
_SHOWN_LINES = 25
_SHOWN_BYTES = 4000
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # the second is how a shell passes it on


def _conflicts(config: Config) -> Iterator[Conflict]:
    command = config.agent.command
    if not (command and command[0]):
        yield ("agent.command",), 'is missing. Add command = ["python", "agent.py"] under [agent].'
    if any("\0" in part for part in command):
        yield ("agent.command",), "holds a null character. Remove it."
    if len(_options_as_json(config)) > _MAX_OPTIONS_KIB * 2**10:
        yield ("agent.options",), f"is over {_MAX_OPTIONS_KIB} KiB. Put the rest in a file."


@Needs(plays_alone=True, reads=["agent.command"], conflicts=_conflicts)
class Command(AgentRunner):
    """Starts `agent.command` with the task on its standard input, and reads its output."""

    def __init__(self, config: Config) -> None:
        self._folder = folder_of(config)
        self._command = [_find_program(config, self._folder), *config.agent.command[1:]]
        self._options = _options_as_json(config)
        self._gives_reward = not config.agent.reward
        self._is_reward_optional = is_reward_optional(config)
        self._scratch = config.run.dir / "scratch"

    def __str__(self) -> str:
        return f"{self._command[0]}, started in {self._folder}"

    def clear(self) -> None:
        """Remove the input and output files that a crash left."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def run(self, task: dict[str, Any], endpoint: Endpoint, output: list[str]) -> Any:
        """Run the program to its end. However it ends, `output` gets the last that it wrote."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            stdin, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
            stdin.write_text(json.dumps(task) + "\n")  # ASCII, which reads alike in any locale
            try:
                await self._run_process(endpoint, stdin, stdout, stderr)
                _require_room(Path(folder))
                text = _tail(stdout, _RESULT_BYTES).replace(endpoint.api_key, "***")
            finally:
                for label, path in (("standard output", stdout), ("standard error", stderr)):
                    if lines := _last_lines(path, endpoint.api_key):
                        output.append(f"The end of its {label}:\n{lines}")
        if not self._gives_reward:
            return text
        reward = _reward_in(text)
        if reward is None and not self._is_reward_optional:
            raise NoReward(
                "the agent's output does not end with a reward. "
                'End it with a line such as {"reward": 1.0}, or set agent.reward.'
            )
        return text if reward is None else reward

    async def _run_process(
        self, endpoint: Endpoint, stdin: Path, stdout: Path, stderr: Path
    ) -> None:
        with stdin.open("rb") as input_file, stdout.open("wb") as output_file:
            async with open_process(
                "agent",
                self._command,
                log=stderr,
                env=self._variables(endpoint),
                grace=2,
                cwd=self._folder,
                stdin=input_file,
                stdout=output_file,
            ) as process:
                exit_code = None
                while exit_code is None:
                    with anyio.move_on_after(0.5):
                        exit_code = await process.wait()
                    if _total_size(stdout, stderr) > MAX_OUTPUT_MIB * 2**20:
                        raise AgentCrashed(f"the agent wrote over {MAX_OUTPUT_MIB} MiB of output.")
                if exit_code:
                    _require_room(stdout.parent)
                    self._require_started(stderr)
                    fault = AgentKilled if exit_code in _KILLED else AgentCrashed
                    raise fault(f"the agent {await process.how_it_ended()}.")

    def _require_started(self, stderr: Path) -> None:
        """Raise the system's refusal to start the program, if a limit was the reason."""
        said = _tail(stderr, _SHOWN_BYTES)
        for number in EXHAUSTION_ERRNOS:
            if said == f"cannot start {self._command[0]}: {os.strerror(number)}":
                raise OSError(number, os.strerror(number))

    def _variables(self, endpoint: Endpoint) -> dict[str, str]:
        return {
            **client_variables(endpoint),
            "DART_AGENT_OPTIONS": self._options,
            "PYTHONUNBUFFERED": "1",
        }


def _options_as_json(config: Config) -> str:
    return json.dumps(config.agent.options, default=str)  # TOML has dates, and JSON has none


def _find_program(config: Config, folder: Path) -> str:
    """Look on PATH, and then beside dart's own Python, whose environment may not be activated."""
    name = os.path.expanduser(config.agent.command[0])  # noqa: PTH111 - Path would drop a "./"
    wanted = str(folder / name) if "/" in name else name
    found = shutil.which(wanted) or shutil.which(wanted, path=Path(sys.executable).parent)
    if found is None:
        raise ConfigError(
            f"{place_of(config, 'agent.command')} starts with {name!r}, which is not a program. "
            'Give the program and each argument apart, as in ["python", "agent.py"].'
        )
    return str(Path(found).absolute())


def _require_room(folder: Path) -> None:
    """Many programs exit with 0 when a full disk has cut their output, which would be scored."""
    (folder / "room").write_bytes(os.urandom(_ROOM_BYTES))


def _total_size(*paths: Path) -> int:
    return sum(path.stat().st_size for path in paths)


def _last_lines(path: Path, secret: str) -> str:
    # More is read than is shown, so that the cut leaves no part of the secret unmasked.
    text = masked(_tail(path, 2 * _SHOWN_BYTES).replace(secret, "***"))
    return "\n".join(text[-_SHOWN_BYTES:].splitlines()[-_SHOWN_LINES:])


def _tail(path: Path, size: int) -> str:
    """The last `size` bytes of a file, as text."""
    try:
        with path.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(end - size, 0))
            return file.read(size).decode("utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return ""


def _reward_in(text: str) -> object:
    """The JSON object on the last line, if it names a reward, and otherwise None."""
    try:
        last_line = json.loads(text.rpartition("\n")[2])
    except (ValueError, RecursionError):
        return None
    return last_line if names_a_reward(last_line) else None
