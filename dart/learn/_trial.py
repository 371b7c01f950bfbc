"""`dart doctor --train`: sample at the longest prompt, update, publish, and sample again."""

import shutil
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart._support.images import plain_png, png_size
from dart.actors import Fault, Worker, describe
from dart.agents import create_agent, images_in
from dart.agents._unsampled import unsampled_step
from dart.config import Config
from dart.learn._collapse import MAX_FRESH_GAP
from dart.learn._memory import MEMORY_ADVICE
from dart.learn._process import open_learner, ran_out_of_memory, tell_once
from dart.learn._requests import Request, Score, Trajectory, Update, Updated
from dart.policy import ContextFull, Policy, Weights, encode_image
from dart.records import Action, Message, Observation, Sample, Step
from dart.store import RunFolder

# Large, so that a server which ignores the new weights shows. They are thrown away.
_LEARNING_RATES = {"lora": 1e-3, "full": 3e-5}

Report = Callable[[str, str | Exception], None]


async def try_training(
    config: Config, observation: Observation, report: Report, log: FilteringBoundLogger
) -> None:
    """Reports each stage, and raises at one that the rest depend on. It leaves nothing behind."""
    assert config.train is not None
    policy = Policy(config, log=log)
    tell = tell_once(log)
    folder = RunFolder(config.run.dir / "trial")
    folder.logs.mkdir(parents=True, exist_ok=True)
    trial = _Trial(config, policy, folder, observation, report)
    try:
        async with anyio.create_task_group() as tasks:
            await tasks.start(policy.servers.serve)
            settings = replace(
                config.train, learning_rate=_LEARNING_RATES[config.train.weights], lr_warmup=0
            )
            shared = policy.servers.shared_gpus
            async with open_learner(
                config, settings, folder, None, tell, shared_gpus=shared
            ) as worker:
                samples = await trial.sample()
                weights, gap = await trial.update(worker, samples, tell)
                await trial.publish(worker, weights, noise=gap, first=samples[0])
            tasks.cancel_scope.cancel()
    except Exception as exception:
        if ran_out_of_memory(describe(exception)):
            raise Fault(f"the learner ran out of memory. {MEMORY_ADVICE}") from exception
        raise
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)


class _Trial:
    """The three stages of the trial, each of which reports what it found."""

    def __init__(
        self,
        config: Config,
        policy: Policy,
        folder: RunFolder,
        observation: Observation,
        report: Report,
    ) -> None:
        assert config.train is not None
        self._config = config
        self._settings = config.train
        self._policy = policy
        self._folder = folder
        self._observation = observation
        self._report = report
        self._prompts: list[list[Message]] = []

    async def sample(self) -> list[Sample]:
        """Two samples for each learner process. Each shows other images, as episodes do."""
        count = 2 * self._settings.processes
        words = self._config.policy.max_tokens
        samples: list[Sample] = []
        while len(samples) < count:
            prompt = self._longest_prompt(words, len(samples))
            with suppress(ContextFull):
                sample = await self._ask(0, self._policy.base, prompt, len(samples))
                if len(sample.prompt) + len(sample.reply) <= self._settings.max_length:
                    samples.append(sample)
                    self._prompts.append(prompt)
                    continue
            if not words:
                raise Fault(
                    "the last step's prompt is longer than the server or train.max_length allows. "
                    "Raise those, or lower agent.max_images or policy.max_pixels."
                )
            words = words * 3 // 4
        longest = max(len(sample.prompt) for sample in samples)
        found = f"{count} prompts of {longest} tokens"
        images = len(samples[-1].images)
        if images:
            found += " and 1 screenshot" if images == 1 else f" and {images} screenshots"
        self._report("sample", found)
        return samples

    async def update(
        self, worker: Worker[Request], samples: Sequence[Sample], tell: Callable[[str], object]
    ) -> tuple[Weights, float]:
        """Make one update. Gives the new weights, and the logprob gap from before it."""
        group = [Trajectory(str(n), n % 2, [sample]) for n, sample in enumerate(samples)]
        request = Update([group], str(self._folder.checkpoint(1)))
        result = await worker.call(request, Updated, timeout=self._settings.timeout)
        for line in result.notes:
            tell(line)
        if result.digest is None:
            why = ", ".join(set(result.unused.values())) or "the gradient is not finite"
            raise Fault(f"the update changed nothing ({why}). See logs/learner.log.")
        metrics = result.metrics
        self._report(
            "update",
            f"{metrics['seconds'] / metrics['samples']:.2g} s per sample, "
            f"peak memory {metrics['peak_gib']:.1f} GiB",
        )
        self._report(
            "logprobs", _judge(metrics["logprob_gap"], "the server and the learner differ")
        )
        name = f"dart-trial-{result.digest}"
        return self._policy.trained(1, name, self._folder.checkpoint(1)), metrics["logprob_gap"]

    async def publish(
        self, worker: Worker[Request], weights: Weights, noise: float, first: Sample
    ) -> None:
        """Check that each server samples from `weights`.

        A server that kept its old weights repeats `first`, and so differs from the learner by as
        much as the update moved that sample. `noise` is how much the two differ anyway.
        """
        moved = await self._gap(worker, first)
        for number, replica in enumerate(self._policy.servers.replicas):
            try:
                again = await self._ask(number, weights, self._prompts[0], 0)
                gap = await self._gap(worker, again)
            except Fault as fault:
                self._report("publish", fault)
                continue
            subject = f"{replica} read the checkpoint, which moves logprobs by {moved:.1e},"
            if moved < 4 * noise:
                subject += " too little to tell that it is in use,"
            elif gap > moved / 2:
                self._report("publish", Fault(f"{subject} but does not use it. See its log."))
                continue
            self._report("publish", _judge(gap, f"{subject} and differs"))
        if self._config.policy.urls:
            await self._policy.publish(self._policy.base)

    async def _gap(self, worker: Worker[Request], sample: Sample) -> float:
        [ours] = await worker.call(
            Score([sample]), list[list[float]], timeout=self._settings.timeout
        )
        return statistics.fmean(abs(a - b) for a, b in zip(ours, sample.logprobs, strict=True))

    async def _ask(self, server: int, weights: Weights, prompt: list[Message], seed: int) -> Sample:
        shown = images_in(prompt)
        images = {
            image.sha256: encode_image(self._folder.image_path(image.sha256).read_bytes())
            for image in shown
        }
        replica = self._policy.servers.replicas[server]
        reply = await self._policy.ask(replica, weights, prompt, images, seed)
        return Sample(reply.prompt_token_ids, reply.token_ids, reply.logprobs, shown, 0)

    def _longest_prompt(self, words: int, variant: int) -> list[Message]:
        """The prompt of an episode's last step, after replies of `words` tokens each."""
        config = self._config
        agent = create_agent(config)
        history: list[Step] = []
        size = png_size(self._observation.screenshot or b"")
        for number in range(min(config.rollout.max_steps, _window(config))):
            grey = (variant * config.agent.max_images + number) % 256
            screenshot = self._folder.save_image(plain_png(*size, grey)) if size else None
            prompt = agent.prompt(self._observation, screenshot, history)
            step = unsampled_step(prompt, f"{variant}{' the' * words}")
            history.append(replace(step, screenshot=screenshot, actions=[Action("wait")]))
        return history[-1].prompt


def _window(config: Config) -> int:
    return max(config.agent.max_images, config.agent.max_texts + 1)


def _judge(gap: float, subject: str) -> str | Fault:
    found = f"{subject} by {gap:.1e} per token"
    if gap <= MAX_FRESH_GAP:
        return found
    return Fault(f"{found}. Give both the same model, precision and image settings.")
