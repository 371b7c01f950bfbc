"""After a warm-up, KL is to its last version."""

import pytest
import torch
from msgspec.structs import replace
from support.adapters import plain_model, with_adapter
from support.learners import plain_logprobs, random_groups, samples_of, train_config, trainer
from support.runs import game_config

from dart.learn._process import load_request, open_learner
from dart.learn._requests import Update, Updated
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._samples import TrainingSample
from dart.learn.trainer._trainer import Trainer
from dart.store import RunFolder

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Run:
    """Version 1 stands for a warm-up's last, and version 2 is one update later."""

    def __init__(self, model, folder, weights):
        self.config = game_config(folder, None, f"policy.model={model}")
        self.folder = RunFolder(self.config.run.dir)
        self.settings = train_config(weights=weights, kl=1.0, micro_batch_tokens=14)
        self.first = trainer(model, weights=weights, learning_rate=0.01)
        for version in (1, 2):
            self.first.update(Update(random_groups(version), str(self.folder.checkpoint(version))))

    def resumed(self):
        load = load_request(self.config, self.settings, self.folder.path, self.folder.checkpoint(2))
        reference = str(self.folder.checkpoint(1))
        return Trainer(replace(load, reference=reference, warmup_version=1), ProcessGroup())


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_the_reference_is_the_warm_ups_last_version(tiny_model, tmp_path, weights):
    run = Run(tiny_model, tmp_path, weights)
    learner = run.resumed()
    warm = run.folder.checkpoint(1)
    plain = with_adapter(tiny_model, warm) if weights == "lora" else plain_model(warm)
    samples = samples_of(random_groups())[:3]
    for sample in samples:
        [batch] = learner._feeder.pack([TrainingSample(sample)])
        found = learner._policy_model.reference_logprobs(batch)
        expected, of_base = (
            plain_logprobs(model, sample.prompt, sample.reply).detach()
            for model in (plain, plain_model(tiny_model))
        )
        assert (found - expected).abs().max() < 1e-4
        assert (found - of_base).abs().max() > 1e-2
        assert (found - torch.tensor(learner.score([sample])[0])).abs().max() > 1e-2
    assert learner.score(samples) == [pytest.approx(one) for one in run.first.score(samples)]


async def test_two_processes_swap_in_the_adapter_that_one_does(tiny_model, tmp_path):
    run = Run(tiny_model, tmp_path, "lora")
    alone = run.resumed()
    sharded = replace(run.settings, gpus=(0, 1))
    newest = run.folder.checkpoint(2)
    async with open_learner(run.config, sharded, run.folder, newest, warmup_version=1) as worker:
        for seed in (3, 4):
            expected = alone.update(Update(random_groups(seed), str(tmp_path / f"a{seed}")))
            request = Update(random_groups(seed), str(tmp_path / f"s{seed}"))
            metrics = (await worker.call(request, Updated, timeout=300)).metrics
            assert metrics["kl"] > 1e-3
            for name in ("loss", "grad_norm", "kl"):
                assert metrics[name] == pytest.approx(expected.metrics[name], rel=1e-3)
