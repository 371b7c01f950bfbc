"""Every private name of dart's that the release's tests use. After a move, update this file only.

The other files here, and all of `data/`, say what release 0.1.0 does. They do not change.
"""

from msgspec.structs import replace

from dart.app._parts import load_parts
from dart.cli import main
from dart.cli._main import _parser
from dart.records import Sample
from dart.rollout import eval_fingerprint
from dart.store import RunFolder
from dart.tasks import split_tasks


def command_line(*arguments):
    """Run `dart ARGUMENTS` in this process, and give its exit code."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def argument_parser():
    return _parser()


def evaluation_tasks(config):
    _, tasks = load_parts(config)
    return split_tasks(config, tasks).eval


def evaluation_fingerprint(config, tasks):
    """What a run stores as the `exam` of its evaluation groups."""
    return eval_fingerprint(config, tasks)


def save_image(config, png):
    return RunFolder(config.run.dir).save_image(png)


def write_tiny_model(family, folder):
    """Only the shapes and the tokenizer matter to the numerics, which replace the weights."""
    from dart.testing import write_tiny_llama, write_tiny_qwen

    return {"llama": write_tiny_llama, "qwen": write_tiny_qwen}[family](folder)


class Learner:
    """The real learner in this process, set up as a run with `config` sets it up."""

    def __init__(self, config):
        from dart.learn._requests import Load
        from dart.learn.trainer._process_group import ProcessGroup
        from dart.learn.trainer._trainer import Trainer

        load = Load(
            model=config.policy.model,
            settings=config.train,
            folder=str(config.run.dir),
            image_settings=config.image_settings,
            entropy_share=config.data.entropy_share,
            seed=config.run.seed,
        )
        self._trainer = Trainer(load, ProcessGroup())

    def update(self, groups, version, checkpoint):
        """Train `version` on groups of (id, reward, samples). Save it, and give the metrics."""
        from dart.learn._requests import Trajectory, Update

        trajectories = [[Trajectory(*episode) for episode in group] for group in groups]
        return self._trainer.update(Update(trajectories, str(checkpoint), version)).metrics

    def sample_of(self, prompt, reply) -> Sample:
        """The tokens of a prompt and a reply, with the reply's logprobs."""
        [sample] = self._trainer.tokenize([(prompt, reply)]).samples
        [logprobs] = self._trainer.score([sample])
        return replace(sample, logprobs=logprobs)
