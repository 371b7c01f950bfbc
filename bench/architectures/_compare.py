"""One model's learner and embedded server against plain transformers, after an update."""

import io
import random
from dataclasses import dataclass
from pathlib import Path

import PIL.Image
import torch
from msgspec.structs import replace
from safetensors import safe_open

from bench.architectures._reference import Reference
from dart.config import TrainConfig
from dart.learn._requests import Load, Trajectory, Update
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer
from dart.models._features import Picture
from dart.models._inputs import InputBuilder
from dart.models._load import find_family, load_model
from dart.models._probes import Probe
from dart.policy.embedded._model import ServedModel
from dart.policy.embedded._paths import choose_paths, generate_replies
from dart.records import Image, Message
from dart.store import RunFolder

STEPS = 7
KEPT_TURNS = 5
_SIZES = [(96, 64), (64, 128)]


@dataclass
class Result:
    """The largest differences from plain transformers, and the paths that were taken."""

    learner: float
    gradient: float
    """Relative to the largest entry of the gradient."""
    server: float
    moved: float
    """How far the update moved a logprob, which the differences must be small against."""
    learner_path: str
    server_path: str
    notes: list[str]
    merged_share: float
    lost_tensors: set[str]
    """Those of the model that a checkpoint of full weights lacks, or has in another shape."""


def episode(folder: RunFolder, sees: bool) -> list[tuple[list[Message], str]]:
    """Prompts and replies. The first five extend each other, and the last two branch off."""
    steps = []
    turns: list[Message] = []
    for number in range(STEPS):
        shown = _screenshot(folder, number) if sees else f"screen {number}"
        turns.append(Message("user", ("<tool_response>", shown, "</tool_response>")))
        reply = f"{number}?\n</think>\n\n{'abcdefg'[number:]}"
        steps.append(([Message("user", ("Go.",)), *turns[1 - 2 * KEPT_TURNS :]], reply))
        turns.append(Message("assistant", (reply,)))
    return steps


def compare(model: Path, work: Path, weights: str) -> Result:
    """Update once, load that checkpoint everywhere, and compare on an episode of seven steps."""
    folder = RunFolder(work)
    settings = TrainConfig(
        device="cpu", weights=weights, learning_rate=1e-3, average="token", max_grad_norm=1e9
    )
    learner = Trainer(Load(str(model), settings, str(work)), ProcessGroup())
    policy = learner._policy_model
    steps = episode(folder, sees=policy.input_builder.image_token is not None)
    samples = _tokenized(learner, steps)
    rewards = torch.arange(STEPS) % 3.0
    group = [Trajectory(str(n), float(rewards[n]), [one]) for n, one in enumerate(samples)]
    before = _joined(learner.score(samples))
    checkpoint = work / "v1"
    metrics = learner.update(Update([group], str(checkpoint))).metrics

    reference = Reference(model, checkpoint)
    expected = []
    sampled = []
    for step, sample in zip(steps, samples, strict=True):
        inputs = reference.inputs(*_for_transformers(*step, folder, reference.sees))
        assert inputs["input_ids"][0].tolist() == sample.prompt + sample.reply
        expected.append(reference.logprobs(inputs, len(sample.reply)))
        with torch.no_grad():
            sampled.append(reference.sampled_logprobs(inputs, len(sample.reply)))
    advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
    logprobs = torch.cat(expected)
    (-advantages @ torch.stack([one.sum() for one in expected]) / len(logprobs)).backward()
    logprobs = logprobs.detach()

    scored = _joined(learner.score(samples))
    served, server_path, server_notes = _serve(model, checkpoint, samples, folder)
    return Result(
        learner=float((scored - logprobs).abs().max()),
        gradient=_gradient_gap(learner, Update([group], str(work / "v2")), reference.model),
        server=float((served - torch.cat(sampled)).abs().max()),
        moved=float((before - logprobs).abs().max()),
        learner_path=_learner_path(policy.paths),
        server_path=server_path,
        notes=learner.notes + server_notes,
        merged_share=metrics["merged_share"],
        lost_tensors=_lost_tensors(model, checkpoint) if weights == "full" else set(),
    )


def _tokenized(learner, steps):
    """A server's reply would be these tokens, whatever a template makes of a finished one."""
    tokenizer = learner._policy_model.chat.tokenizer
    samples = learner.tokenize(steps).samples
    return [
        replace(sample, reply=tokenizer.encode(reply + tokenizer.eos_token))
        for sample, (_, reply) in zip(samples, steps, strict=True)
    ]


def _for_transformers(prompt, reply, folder, sees):
    def content(parts):
        if not sees:
            return "\n".join(parts)
        return [
            {"type": "image"} if isinstance(one, Image) else {"type": "text", "text": one}
            for one in parts
        ]

    messages = [{"role": one.role, "content": content(one.parts)} for one in prompt]
    shown = [part for one in prompt for part in one.parts if isinstance(part, Image)]
    files = [folder.image_path(one.sha256).read_bytes() for one in shown]
    return messages, [PIL.Image.open(io.BytesIO(file)) for file in files], reply


def _gradient_gap(learner, update, reference):
    trained = learner._policy_model.trained()
    found = {}
    learner._optimizer.register_step_pre_hook(
        lambda *_: found.update({name: _gradient(one) for name, one in trained.items()})
    )
    learner.update(update)
    expected = {name: _gradient(reference.get_parameter(name)) for name in trained}
    gap = torch.stack([(found[name] - one).abs().max() for name, one in expected.items()]).max()
    return float(gap / max(one.abs().max() for one in expected.values()))


def _gradient(parameter):
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.clone()


def _serve(model, checkpoint, samples, folder):
    family = find_family(str(model), {})
    network = load_model(family, family.name, torch.device("cpu"))
    input_builder = InputBuilder(family, network)
    served = ServedModel(network, input_builder)
    notes = choose_paths(served, input_builder)
    adapter = None
    if (checkpoint / "adapter_config.json").exists():
        for adapter in ("older", "newer"):  # a run holds several versions at once
            served.add_adapter(adapter, str(checkpoint))
        served.remove_adapter("older")
    else:
        served.replace_weights(str(checkpoint))

    def picture(image):
        read = folder.image_path(image.sha256).read_bytes
        return Picture(image.sha256, (image.width, image.height), read)

    probes = [Probe(one.prompt, one.reply, [*map(picture, one.images)]) for one in samples]
    logprobs = torch.cat(generate_replies(served, input_builder, probes, adapter))
    path = "batched" if served.batches else "one by one" if served.caches else "uncached"
    return logprobs, path, notes


def _learner_path(paths):
    if paths.is_plain:
        return "plain"
    return {None: "branches", 0: "no branches"}.get(paths.tree_tokens, "branches in the window")


def _lost_tensors(model, checkpoint):
    def shapes(folder):
        with safe_open(folder / "model.safetensors", "pt") as file:
            names = file.keys()
            return {(name, *file.get_slice(name).get_shape()) for name in names}

    return {name for name, *_ in shapes(model) - shapes(checkpoint) if not name.startswith("mtp.")}


def _joined(scores):
    return torch.tensor([value for one in scores for value in one])


def _screenshot(folder, number):
    colours = PIL.Image.frombytes("RGB", (8, 8), random.Random(number).randbytes(3 * 8 * 8))
    file = io.BytesIO()
    colours.resize(_SIZES[number % 2], PIL.Image.NEAREST).save(file, "PNG")
    return folder.save_image(file.getvalue())
