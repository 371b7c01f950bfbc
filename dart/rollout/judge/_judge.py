"""Asks the judge about an episode until it has a verdict, and waits out its outages."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice

import anyio
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart._support.images import plain_png
from dart._support.runtime import runtime
from dart.actors import Fault, boundary, describe
from dart.config import Config
from dart.records import Episode, Image, Message, Step
from dart.rollout._health import Health
from dart.rollout.judge._prompt import Prompt, write_prompt
from dart.rollout.judge._server import (
    JudgeServer,
    JudgeUnusable,
    RateLimited,
    Refused,
    TimedOut,
    Unavailable,
)
from dart.rollout.judge._verdict import Unreadable, Verdict, read_verdict
from dart.store import RunFolder

_FIRST_DELAY = 0.5
_MAX_DELAY = 30
_MAX_EXCUSED = 20
"""The most failures about one episode in outages or rate limits, since it may be their cause."""
_PROBE_RETRIES = 4
"""A server that fails only some requests is not down."""
_FIRST_PROBE_DELAY = 0.05
_PROBE_SIDE = 112


class Judge:
    """The config's `[judge]`."""

    def __init__(self, config: Config, log: FilteringBoundLogger) -> None:
        assert config.judge is not None
        timeout = config.run.outage_timeout
        self._settings = config.judge
        self._log = log
        self._folder = RunFolder(config.run.dir)
        self._server = JudgeServer(config.judge, longest_wait=timeout)
        self._health = Health({"judge": self.check}, timeout, log, fatal=(JudgeUnusable,))
        example = _made_up_episode(with_screenshot=config.uses_screenshots)
        self._probe = write_prompt(example, config.judge, lambda _: plain_png(*[_PROBE_SIDE] * 2))
        self._announced: set[type[Fault]] = set()

    async def judge(self, episode: Episode) -> Verdict:
        """Raises `JudgeUnusable` if the run cannot go on, and otherwise this episode's fault."""
        with boundary("store"):
            write = partial(write_prompt, episode, self._settings, self._read_image)
            prompt = await runtime().on_disk(write)
        return await self._ask_until_answered(prompt, partial(self._log_retry, episode))

    async def wait_until_up(self) -> None:
        """Wait until no failure of the server is being looked into."""
        await self._health.wait_until_up()

    async def check(self) -> None:
        """Raise unless the server answers, if need be about a made-up episode."""
        for delay in islice(backoff(_FIRST_PROBE_DELAY, _MAX_DELAY), _PROBE_RETRIES):
            try:
                return await self._probe_if_in_doubt()
            except TimedOut:
                raise
            except Unavailable:
                await anyio.sleep(delay)
        return await self._probe_if_in_doubt()

    async def try_verdict(self) -> Verdict:
        """Judge the made-up episode, for `dart doctor`."""
        await self.check()
        return await self._ask_until_answered(self._probe, lambda _: None)

    async def _ask_until_answered(
        self, prompt: Prompt, on_retry: Callable[[Fault], None]
    ) -> Verdict:
        delays = backoff(_FIRST_DELAY, _MAX_DELAY)
        failures = 0
        excused = 0
        while True:
            began = anyio.current_time()
            try:
                answer = await self._server.complete(prompt.messages)
                return read_verdict(answer, prompt.label, self._settings.max_score)
            except (Unavailable, Refused, Unreadable) as fault:
                failure = fault
            outage = not isinstance(failure, Unreadable) and await self._outage_since(began)
            if outage or isinstance(failure, RateLimited):
                excused += 1
            elif isinstance(failure, Refused):
                raise failure
            else:
                failures += 1
            if failures >= self._settings.max_attempts or excused >= _MAX_EXCUSED:
                failure.add_note(f"The judge was asked {failures + excused} times.")
                raise failure
            on_retry(failure)
            if not isinstance(failure, Unreadable):  # a server that answered needs no rest
                await anyio.sleep(next(delays))

    async def _outage_since(self, moment: float) -> bool:
        with self._health.in_doubt():
            try:
                return await self._health.outage_since(moment)
            except Fault as fault:
                raise JudgeUnusable(str(fault)) from fault.__cause__

    async def _probe_if_in_doubt(self) -> None:
        if self._server.is_answering:  # so that failures at once cost one probe, and not one each
            return
        try:
            with suppress(Unreadable):
                await self._server.complete(self._probe.messages)
        except Refused as refusal:  # so it would refuse every episode
            raise JudgeUnusable(str(refusal)) from None

    def _read_image(self, image: Image) -> bytes:
        return self._folder.image_path(image.sha256).read_bytes()

    def _log_retry(self, episode: Episode, failure: Fault) -> None:
        error = describe(failure)
        told = {}
        if type(failure) not in self._announced:  # the user is told of each kind once
            self._announced.add(type(failure))
            told["message"] = f"Asking the judge again, since {error['message']}"
        self._log.warning("judge_retry", id=episode.id, error=error, **told)


def _made_up_episode(*, with_screenshot: bool) -> Episode:
    screenshot = Image("", _PROBE_SIDE, _PROBE_SIDE) if with_screenshot else None
    instruction = "Say hello."
    step = Step(
        prompt=[Message("user", (instruction,))],
        screenshot=screenshot,
        reply="Hello.",
        policy_version=0,
        token_ids=[],
        logprobs=[],
        prompt_token_ids=[],
        finish_reason="stop",
        started_at=0,
        ended_at=0,
    )
    return Episode(
        id="",
        task_id="",
        split="train",
        group_id="",
        member=0,
        seed=0,
        started_at=0,
        instruction=instruction,
        ending="finished",
        steps=[step],
    )
