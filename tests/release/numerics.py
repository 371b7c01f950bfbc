"""Two updates of a tiny model on a stored batch, reduced to a few numbers."""

import io
import zlib

import numpy
import PIL.Image
import torch
from release import internals
from release.projects import write_project
from release.stored import recorded
from safetensors.torch import load_file, save_file

import dart
from dart.records import Sample

_UNUSUAL = [
    "train.loss=gspo",
    "train.kl=0.1",
    "train.optimizer_steps=2",
    "train.max_samples=13",
    "train.advantage=step",
    "data.entropy_share=0.7",
    "run.seed=3",
]
CASES = {
    "llama lora": [],
    "llama full": [],
    "qwen lora": [],
    "qwen full": [],
    "llama lora gspo": _UNUSUAL,
    "llama full gspo": _UNUSUAL,
    "qwen lora gspo": _UNUSUAL,
    "llama full ratio": [
        "train.importance=ratio",
        "train.average=token",
        "train.dual_clip=1.3",
        "train.weight_decay=0.1",
        "train.micro_batch_tokens=24",
    ],
    "llama lora uncorrected": [
        "train.importance=off",
        "train.average=sequence",
        "train.optimizer_steps=3",
        "train.learning_rate=0.01",
        "train.lora_targets=q_proj,down_proj",
        "train.max_grad_norm=0.1",
    ],
}
"""A name begins with the model and the kind of weights."""
METRICS = ("loss", "grad_norm", "samples", "entropy", "logprob_gap", "clip_fraction")
_PROJECTIONS = 3


def _noise(name, shape):
    """NumPy keeps `RandomState`'s streams the same in every version and on every CPU."""
    rng = numpy.random.RandomState(zlib.crc32(name.encode()))
    return torch.from_numpy(rng.standard_normal(shape))


def write_model(family, folder):
    """Its weights do not depend on how transformers initialises a model."""
    internals.write_tiny_model(family, folder)
    weights = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        is_scale = tensor.ndim == 1 and name.endswith("weight")
        centre = 1.0 if is_scale else 0.0
        weights[name] = (centre + 0.1 * _noise(name, tensor.shape)).float()
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def screenshot(number):
    pixels = numpy.random.RandomState(number).randint(256, size=(56, 84, 3)).astype("uint8")
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def configure(folder, model, settings):
    basics = [f"policy.model={model}", "tasks.names=unused", "train.device=cpu"]
    return dart.load_config(write_project(folder), [*basics, *settings])


def stored_batch(family, config):
    """Groups of (id, reward, samples)."""
    groups = {}
    for name, episode in recorded("batches")[family].items():
        samples = [_to_sample(step, config) for step in episode["steps"]]
        groups.setdefault(episode["group"], []).append((name, episode["reward"], samples))
    return list(groups.values())


def _to_sample(step, config):
    images = [internals.save_image(config, screenshot(number)) for number in step["screenshots"]]
    return Sample(step["prompt"], step["reply"], step["logprobs"], images, step["version"])


def read_weights(folder):
    [file] = folder.glob("*.safetensors")
    return load_file(file)


def train(case, model, folder):
    """For each of two updates: its metrics, and a sketch of how each tensor changed."""
    family, kind = case.split()[:2]
    settings = [f"train.weights={kind}", "train.learning_rate=0.001", *CASES[case]]
    config = configure(folder, model, settings)
    learner = internals.Learner(config)
    batch = stored_batch(family, config)
    before = read_weights(model)
    updates = []
    for version in (0, 1):
        checkpoint = folder / f"v{version + 1}"
        metrics = learner.update(batch, version, checkpoint)
        after = read_weights(checkpoint)
        # A new adapter counts as a change from zero, which also pins how it is initialised.
        changes = {name: after[name].double() - before.get(name, 0) for name in after}
        sketches = {name: _sketch(name, change) for name, change in changes.items() if change.any()}
        updates.append({"metrics": {name: metrics[name] for name in METRICS}, "changes": sketches})
        before = after
    return updates


def _sketch(name, change):
    """The norm, then random projections. An error in `change` moves each by about its own norm."""
    directions = _noise(f"projections of {name}", (_PROJECTIONS, change.numel()))
    return [change.norm().item(), *(directions @ change.flatten()).tolist()]
