"""`dart doctor`'s trial of the learner's plug-ins, on made-up input and with no weights."""

from pathlib import Path

import torch

from dart.algorithm._plugins import PluginError
from dart.learn._options import require_options_taken
from dart.learn._requests import CheckPlugins, Trajectory
from dart.learn.trainer._advantage_plugin import AdvantagePlugin
from dart.learn.trainer._loss_plugin import LossPlugin
from dart.learn.trainer._samples import TrainingSample
from dart.models._load import find_family
from dart.records import Sample

_GROUPS = {
    "mixed rewards": [1.0, 0.0, 0.0, 0.5],
    "equal rewards": [0.0, 0.0],
}


def check_plugins(request: CheckPlugins) -> None:
    """Raise what an update would raise."""
    load = request.load
    if load.family:
        find_family(load.model, load.image_settings, load.family, load.config_file)
    config_file = Path(load.config_file) if load.config_file else None
    advantage = AdvantagePlugin(load.settings, config_file)
    loss = LossPlugin(load.settings, config_file)
    if load.must_take_options:
        require_options_taken([advantage, loss], config_file)
    for name, rewards in _GROUPS.items():
        try:
            _try_group(rewards, advantage, loss)
        except PluginError as error:
            error.add_note(f"It was given a made-up group with {name}: {rewards}.")
            raise


def _try_group(rewards: list[float], advantage: AdvantagePlugin, loss: LossPlugin) -> None:
    group = [_made_up_trajectory(member, reward) for member, reward in enumerate(rewards)]
    samples = [sample for trajectory in group for sample in trajectory.samples]
    steps = [
        TrainingSample(sample, advantage=one)
        for sample, one in zip(samples, advantage.of_each_step(group), strict=True)
    ]
    count = sum(len(sample.reply) for sample in samples)
    logprobs = torch.linspace(-3, -0.01, count, requires_grad=True)
    entropy = torch.linspace(2, 0.05, count, requires_grad=True)
    loss.of_each_token(loss.tokens(steps, logprobs, entropy))


def _made_up_trajectory(member: int, reward: float) -> Trajectory:
    """Its episodes and replies differ in length, so that a result of the wrong shape shows."""
    lengths = range(1, member + 2)
    samples = [Sample([1, 2], [3] * length, [-1.0] * length, version=0) for length in lengths]
    return Trajectory(f"made-up-{member}", reward, samples)
