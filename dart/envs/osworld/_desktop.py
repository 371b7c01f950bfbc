"""One episode on one VM: its waits, and the rules of its score."""

from collections.abc import Awaitable, Callable

import anyio

from dart.config import Config
from dart.envs.osworld._guest import Guest
from dart.envs.osworld._scripts import command_for
from dart.records import Action, Ending, Observation, Task

_UPSTREAM_FAILS: tuple[Ending, ...] = ("gave_up", "max_steps", "garbled")


class Desktop:
    def __init__(
        self,
        config: Config,
        task: Task,
        guest: Guest,
        grade: Callable[[], Awaitable[float]],
        marks: dict[str, float] | None = None,
    ) -> None:
        self.marks = marks or {}
        self._task, self._guest, self._grade = task, guest, grade
        self._upstream = config.osworld.upstream_rules
        self._after_action = config.env.settle_after_action
        # How long the screen may need, and for what share of that it has to stand still.
        self._unsettled: tuple[float, float] | None = (config.env.settle_after_reset, 1 / 4)

    async def observe(self) -> Observation:
        return Observation(self._task.data["instruction"], screenshot=await self._settle())

    async def act(self, action: Action) -> bool:
        if self._unsettled:  # a further call of the same reply
            await anyio.sleep(self._after_action / 2)
        if action.kind == "wait":
            await anyio.sleep(self._after_action * (1 if self._upstream else 2))
        elif command := command_for(action, self._guest.screen):
            await self._guest.execute(command)
        self._unsettled = (self._after_action, 1 / 2)
        return False

    async def score(self, ending: Ending) -> float:
        gave_up = ending in _UPSTREAM_FAILS if self._upstream else ending == "gave_up"
        if "infeasible" in self._task.tags:
            return float(gave_up)
        if gave_up:
            return 0.0
        await self._settle()
        reward = await self._grade()
        # Getters take a dead VM for a missing file, and metrics then give a score all the same.
        await self._guest.screenshot()
        return reward

    async def _settle(self) -> bytes:
        """Wait until the screen stands still, and give it."""
        (cap, quiet_share), self._unsettled = self._unsettled or (0, 0), None
        if self._upstream or not cap:
            await anyio.sleep(cap)
            return await self._guest.screenshot()
        end, quiet = anyio.current_time() + cap, cap * quiet_share
        screen, still_since = await self._guest.screenshot(), anyio.current_time()
        while (left := min(end, still_since + quiet) - anyio.current_time()) > 0:
            await anyio.sleep(min(left, 1))
            if (latest := await self._guest.screenshot()) != screen:
                screen, still_since = latest, anyio.current_time()
        return screen
