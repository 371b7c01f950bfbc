"""Loads and calls `reward.episode` and `reward.group`, and checks what they give."""

import copy
import inspect
import math
import reprlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from dart._support.alarms import allow_alarms_on_threads
from dart._support.blame import PluginError, defined_at, raised_by, wrong_result
from dart._support.rewards import Score, read_score
from dart._support.threads import run_on_thread
from dart.actors import Fault
from dart.config import Config, ConfigError, load_code, place_of
from dart.records import Episode, Task

_EXPECTED = 'a finite number, or a dict with "reward" or "step_rewards"'


class RewardFunction:
    """A user's function of played episodes. It gets copies, and a plain one runs on a thread."""

    def __init__(self, config: Config, name: str) -> None:
        """`name` is its setting under `[reward]`: "episode" or "group"."""
        self._key = f"reward.{name}"
        self._settings = config.reward
        allow_alarms_on_threads()  # first, since its module may import those of `signal` by name
        self._function = load_code(config, self._key)
        parameters = _parameters_of(self._function, self._key, name)
        self.takes_task = "task" in parameters
        self.takes_options = "options" in parameters
        # As with the other plug-ins, a default of its own stands if no options are set.
        self._gives_options = self.takes_options and (
            bool(config.reward.options) or parameters["options"].default is inspect.Parameter.empty
        )

    async def score_episode(self, episode: Episode, task: Task) -> Score:
        """Call it with one episode, or raise a fault."""
        return self._read(await self._call(episode, task), episode)

    async def score_group(self, episodes: Sequence[Episode], task: Task) -> list[Score]:
        """Call it with a group, for a score of each episode, or raise a fault."""
        # A tuple, since a function that sorted the group in place would mix up its results.
        given = await self._call(tuple(episodes), task)
        if hasattr(given, "tolist"):
            given = given.tolist()
        if not isinstance(given, list | tuple) or len(given) != len(episodes):
            expected = f"a list with a reward for each of the {len(episodes)} episodes"
            raise self._wrong(reprlib.repr(given), expected)
        return [self._read(one, episode) for one, episode in zip(given, episodes, strict=True)]

    async def _call(self, played: object, task: Task) -> Any:
        timeout = self._settings.timeout
        with anyio.move_on_after(timeout):
            given = await run_on_thread(partial(self._call_with_copies, played, task), timeout)
            if inspect.isawaitable(given):
                given = await self._await(given)
            await anyio.lowlevel.checkpoint()  # it may have swallowed its deadline
            return given
        raise PluginError(
            f"{defined_at(self._function)}: {self._key} took more than {timeout:g} s. "
            "If it needs longer, raise reward.timeout."
        )

    def _call_with_copies(self, played: object, task: Task) -> object:
        extras: dict[str, object] = {}
        if self.takes_task:
            extras["task"] = copy.deepcopy(task)
        if self._gives_options:
            extras["options"] = self._settings.options
        played = copy.deepcopy(played)
        try:
            return self._function(played, **extras)
        except (Exception, SystemExit) as exception:
            raise raised_by(self._key, self._function, exception) from exception

    async def _await(self, pending: Any) -> object:
        try:
            return await pending
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as exception:
            # asyncio code can raise a cancellation of its own, which is just another error.
            is_cancelled = anyio.current_effective_deadline() == -math.inf
            if is_cancelled and not isinstance(exception, Exception):
                raise
            raise raised_by(self._key, self._function, exception) from exception

    def _read(self, given: object, episode: Episode) -> Score:
        try:
            score = read_score(given)
        except Fault as fault:
            raise self._wrong(f"an unusable result, as {fault}".rstrip("."), _EXPECTED) from None
        steps = len(episode.steps)
        if score.step_rewards and len(score.step_rewards) != steps:
            found = f"{len(score.step_rewards)} step_rewards"
            raise self._wrong(found, f"one for each of the episode's {steps} steps")
        return score

    def _wrong(self, found: str, expected: str) -> PluginError:
        return wrong_result(self._key, self._function, found, expected)


def load_reward_functions(config: Config) -> dict[str, RewardFunction]:
    """Those that the config names, under "episode" and "group". Raises `ConfigError`."""
    names = [name for name in ("episode", "group") if getattr(config.reward, name)]
    functions = {name: RewardFunction(config, name) for name in names}
    is_taken = any(function.takes_options for function in functions.values())
    if functions and config.reward.options and not is_taken:
        raise ConfigError(
            f"{place_of(config, 'reward.options')} is set, and no function under [reward] has a "
            "parameter called options. Add one, or remove the setting."
        )
    return functions


def _parameters_of(
    function: Callable[..., Any], key: str, first: str
) -> dict[str, inspect.Parameter]:
    """Its parameters by name, if it can be called as dart will."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some compiled functions have no signature
        return {}
    try:
        asked_for = signature.parameters.keys() & {"task", "options"}
        signature.bind(None, **dict.fromkeys(asked_for))
    except TypeError:
        raise ConfigError(
            f"{defined_at(function)}: {key} takes ({', '.join(signature.parameters)}). "
            f"Make it take ({first}), and after that task or options if it needs them."
        ) from None
    return dict(signature.parameters)
