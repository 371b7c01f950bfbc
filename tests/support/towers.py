"""Steps with images, and updates that change nothing but a model's vision."""

from bench.architectures._compare import _tokenized, episode
from dart.learn._requests import Trajectory
from dart.store import RunFolder


def is_vision(name):
    return name.startswith(("model.visual.", "model.vision_model.", "model.connector."))


def image_group(learner, folder):
    """Seven steps that hold up to five images and branch, and a trajectory of each."""
    steps = episode(RunFolder(folder), sees=True)
    samples = _tokenized(learner, steps)
    return steps, [Trajectory(str(n), n % 3, [one]) for n, one in enumerate(samples)]


def hold_language_model(learner):
    """From now on, whatever an update does to logprobs comes from the tower."""

    def drop_gradients(*_):
        for name, weight in learner._policy_model.trained().items():
            if not is_vision(name):
                weight.grad = None

    learner._optimizer.register_step_pre_hook(drop_gradients)
