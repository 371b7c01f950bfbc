"""`dart doctor`'s trial of the learner's plug-ins, on made-up input and with no weights."""

from collections.abc import Sequence
from pathlib import Path

import torch

from dart._support.blame import PluginError
from dart.learn._options import require_options_taken
from dart.learn._requests import CheckPlugins, Trajectory
from dart.learn.trainer._advantage_plugin import AdvantagePlugin
from dart.learn.trainer._loss_plugin import LossPlugin
from dart.learn.trainer._samples import TrainingSample
from dart.models._load import find_family


def check_plugins(request: CheckPlugins) -> None:
    """Raise what loading the learner, or an update, would raise."""
    load = request.load
    if load.family:
        find_family(load.model, load.image_settings, load.family, load.config_file)
    config_file = Path(load.config_file) if load.config_file else None
    advantage = AdvantagePlugin(load.settings, config_file)
    loss = LossPlugin(load.settings, config_file)
    if load.must_take_options:
        require_options_taken([advantage, loss], config_file)
    for group in request.groups:
        try:
            _try_group(group, advantage, loss)
        except PluginError as error:
            rewards = [trajectory.reward for trajectory in group]
            error.add_note(f"It was given a made-up group with the rewards {rewards}.")
            raise


def _try_group(group: Sequence[Trajectory], advantage: AdvantagePlugin, loss: LossPlugin) -> None:
    samples = [sample for trajectory in group for sample in trajectory.samples]
    steps = [
        TrainingSample(sample, advantage=one)
        for sample, one in zip(samples, advantage.of_each_step(group), strict=True)
    ]
    count = sum(len(sample.reply) for sample in samples)
    logprobs = torch.linspace(-3, -0.01, count, requires_grad=True)
    entropy = torch.linspace(2, 0.05, count, requires_grad=True)
    loss.of_each_token(loss.tokens(steps, logprobs, entropy))
