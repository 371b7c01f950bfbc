"""A model family from outside that has a mistake."""

import sys
import uuid

import pytest
from support.learners import train_config
from support.vision import noise_png

from dart.actors import Fault
from dart.learn._requests import Load
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer
from dart.records import Message
from dart.store import RunFolder

FAMILY = """\
import torch
from dart.models.families._smolvlm import SmolVlm

class Mine(SmolVlm):
    def {}:
        return {}
"""
WIDE = "torch.cat([super().features(model, pixels)] * 2, 1)"
MISTAKES = [
    ("load(self, name, dtype)", "int('x')", r":6: policy.family raised ValueError"),
    ("load_processor(self)", "{}['x']", r":6: policy.family raised KeyError"),
    ("positions(self, tokens, _)", "[0]", r":5: .*positions gave \[0\]. It must give a tensor"),
    ("positions(self, tokens, _)", "torch.zeros(1)", r":5: .* gave a tensor shaped \(1,\)"),
    ("layout(self, image)", "[1, 2]", r":5: .*layout gave \[1, 2\]. It must give a dart.models"),
    ("pixels(self, image)", "None", r":5: .*pixels gave None. It must give a dict of tensors"),
    ("features(self, model, pixels)", "1 / 0", r":6: policy.family raised ZeroDivisionError"),
    ("features(self, model, pixels)", WIDE, r":4: .* shaped \(12, 256\). It must give \(12, 128\)"),
]


@pytest.mark.parametrize("tiny_vision_model", ["smolvlm"], indirect=True)
@pytest.mark.parametrize(("method", "result", "message"), MISTAKES)
def test_a_mistake_names_its_line(
    tiny_vision_model, tmp_path, monkeypatch, method, result, message
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    module = f"family_{uuid.uuid4().hex}"
    (tmp_path / f"{module}.py").write_text(FAMILY.format(method, result))
    load = Load(
        str(tiny_vision_model),
        train_config(),
        str(tmp_path),
        family=f"{module}:Mine",
        config_file=str(tmp_path / "config.toml"),
    )
    prompt = [Message("user", (RunFolder(tmp_path).save_image(noise_png(0)),))]

    def score_a_step():
        learner = Trainer(load, ProcessGroup())
        learner.score(learner.tokenize([(prompt, "ok")]).samples)

    with pytest.raises(Fault, match=f"{module}.py{message}"):
        score_a_step()
