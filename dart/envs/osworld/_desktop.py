"""One episode on one VM: its waits, and the rules of its score."""

from collections.abc import Awaitable, Callable

import anyio

from dart._support.images import Point
from dart.config import Config
from dart.envs._gui.shell import MAX_SECONDS
from dart.envs.osworld._guest import Guest
from dart.envs.osworld._scripts import command_for, in_pieces
from dart.envs.osworld._settling import Patience, settle
from dart.records import Action, Ending, Observation, Task

_UPSTREAM_FAILS: tuple[Ending, ...] = ("gave_up", "max_steps", "garbled")
_UPSTREAM_SECONDS_BEFORE_SCORING = 2
_SCREENSHOT_BUDGET = 190
"""For one episode. The guest leaks an X connection for each, and fails for good at about 250."""
_STEPS_FOR_THE_RESET = 8
"""The first wait is the longest, so it gets the screenshots of this many steps."""


class Desktop:
    """The `Environment` of one OSWorld episode."""

    def __init__(
        self,
        config: Config,
        task: Task,
        guest: Guest,
        grade: Callable[[], Awaitable[float]],
        marks: dict[str, float] | None = None,
    ) -> None:
        self.marks = marks or {}
        self._task = task
        self._guest = guest
        self._grade = grade
        self._upstream = config.osworld.upstream_rules
        self._after_action = config.env.settle_after_action
        self._longest_wait = config.env.timeout / 2
        """The policy chooses how long some actions take, which must not cause a fault."""
        self._unsettled: Patience | None = Patience.after_reset(config.env.settle_after_reset)
        self._steps_left = config.rollout.max_steps + 1  # scoring waits as a step does
        self._screen: bytes | None = None
        self._pointers: list[Point] = []
        """Where the pointer was on that screen, and has been since."""

    async def observe(self) -> Observation:
        return Observation(self._task.data["instruction"], screenshot=await self._settle())

    async def act(self, action: Action) -> bool:
        await self._pause_between_calls()
        if action.kind == "wait" and action.seconds is not None:
            await anyio.sleep(min(action.seconds, self._longest_wait))
        elif action.kind == "wait":
            await anyio.sleep(self._after_action * (1 if self._upstream else 2))
        else:
            for piece in in_pieces(action):
                await self._perform(piece)
        self._unsettled = Patience.after_action(self._after_action)
        return False

    async def run_shell(self, command: str) -> str:
        await self._pause_between_calls()
        output = await self._guest.run_shell(command, min(MAX_SECONDS, self._longest_wait))
        self._unsettled = Patience.after_action(self._after_action)
        return output

    async def _pause_between_calls(self) -> None:
        if self._unsettled:  # a further call of the same reply
            await anyio.sleep(self._after_action / 2)

    async def _perform(self, action: Action) -> None:
        if command := command_for(action, self._guest.screen, upstream=self._upstream):
            await self._guest.execute(command)
            width, height = self._guest.screen
            self._pointers = self._pointers or [(width / 2, height / 2)]  # where X starts it
            for x, y in ((action.x, action.y), (action.to_x, action.to_y)):
                if x is not None and y is not None:
                    self._pointers.append((x, y))

    async def score(self, ending: Ending) -> float:
        gave_up = ending in _UPSTREAM_FAILS if self._upstream else ending == "gave_up"
        if "infeasible" in self._task.tags:
            return float(gave_up)
        if gave_up:
            return 0.0
        await self._settle()
        if self._upstream:
            await anyio.sleep(_UPSTREAM_SECONDS_BEFORE_SCORING)
        reward = await self._grade()
        # Getters take a dead VM for a missing file, and metrics then give a score all the same.
        await self._guest.screenshot()
        return reward

    async def _settle(self) -> bytes:
        patience = self._unsettled
        self._unsettled = None
        most_looks = self._share_of_screenshots()
        if not (patience and patience.cap):
            return await self._guest.screenshot()
        if self._upstream:
            await anyio.sleep(patience.cap)
            return await self._guest.screenshot()
        pointers = self._pointers
        self._pointers = pointers[-1:]
        self._screen = await settle(
            self._guest.screenshot, patience, self._screen, pointers, most_looks
        )
        return self._screen

    def _share_of_screenshots(self) -> int:
        """Divide what is left of the budget among the waits to come, and return this one's part."""
        weight = _STEPS_FOR_THE_RESET if self._screen is None else 1
        self._steps_left = max(self._steps_left - 1, 0)
        left = _SCREENSHOT_BUDGET - self._guest.screenshots
        return left * weight // (self._steps_left + weight)
