"""One episode on a sandboxed desktop."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

import anyio
import msgspec

from dart.config import Config
from dart.envs._gui.shell import MAX_SECONDS, shell_command, shell_output
from dart.envs.desktop._sandbox import Sandbox
from dart.records import Action, Ending, Observation

Reward = float | Mapping[str, object]

_WAIT_SECONDS = 1


class _Executed(msgspec.Struct):
    returncode: int
    output: str
    error: str


class Episode:
    """The guest waits for its applications after each action, so nothing here does."""

    def __init__(
        self,
        config: Config,
        sandbox: Sandbox,
        instruction: str,
        grade: Callable[[Ending], Awaitable[Reward]],
        solution: Sequence[Action] = (),
    ) -> None:
        self.marks: dict[str, float] = {}
        self.solution = solution
        self._sandbox = sandbox
        self._instruction = instruction
        self._grade = grade
        self._longest_wait = config.env.timeout / 4
        """The policy chooses how long some actions take, which must not cause a fault."""

    async def observe(self) -> Observation:
        return Observation(self._instruction, screenshot=await self._sandbox.call("/screenshot"))

    async def act(self, action: Action) -> bool:
        if action.kind == "wait":
            seconds = _WAIT_SECONDS if action.seconds is None else action.seconds
            await anyio.sleep(min(seconds, self._longest_wait))
        await self._sandbox.call("/act", action=action)
        return False

    async def run_shell(self, command: str) -> str:
        script = shell_command(command, min(MAX_SECONDS, self._longest_wait))
        answer = await self._sandbox.call("/execute", command=script)
        result = msgspec.json.decode(answer, type=_Executed)
        if result.returncode == 0:
            return shell_output(result.output)
        # The policy has used up the sandbox's processes, memory or disk, or killed the script.
        return f"[could not run: {result.error.strip().rpartition(chr(10))[2] or 'killed'}]"

    async def score(self, ending: Ending) -> Reward:
        return await self._grade(ending)
