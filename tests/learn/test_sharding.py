"""Two real FSDP2 processes under torchrun, on the CPU."""

import sys
from functools import partial

import anyio
import psutil
import pytest
import torch
from msgspec.structs import replace
from support.learners import assert_close, random_groups, samples_of, train_config, trainer
from support.runs import ROOT, game_config
from support.vision import noise_png
from support.waiting import free_port

from bench.architectures._compare import episode
from bench.architectures._models import MODELS
from dart.actors import describe, open_process
from dart.learn._process import open_learner, ran_out_of_memory
from dart.learn._requests import AwaitSave, Score, Trajectory, Update, Updated
from dart.policy import SharedGpus
from dart.policy._checkpoint import require_whole
from dart.records import Message
from dart.store import RunFolder

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
SHORT_OF_MEMORY = """
import os
if os.environ.get("RANK") == "1":
    import torch
    from dart.learn.trainer._logprob_model import LogprobModel

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory on rank 1")

    LogprobModel._logprobs_of = fail
"""
SMALL_SLICES = """
import os
if "RANK" in os.environ:
    from dart.learn.trainer import _layers

    _layers._SLICE_TOKENS = 5
    _layers._PROBE_TOKENS = 6
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


def start(folder, model, checkpoint=None, shared_gpus=None, **settings):
    config = game_config(folder, None, f"policy.model={model}")
    sharded = train_config(**{"gpus": (0, 1), "micro_batch_tokens": 14} | settings)
    folder = RunFolder(config.run.dir)
    return open_learner(config, sharded, folder, checkpoint, shared_gpus=shared_gpus)


def saved_moments(model, checkpoint, **settings):
    """Adam's first moment is the gradients, not yet divided by their size."""
    learner = trainer(model, checkpoint, **settings)
    trained = learner._policy_model.trained()
    return {name: learner._optimizer.state[one]["exp_avg"] for name, one in trained.items()}


def listening_addresses():
    children = psutil.Process().children(recursive=True)
    sockets = [one for c in children if "dart.learn" in c.cmdline() for one in c.net_connections()]
    return {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize(("weights", "shard"), [("lora", True), ("lora", False), ("full", True)])
async def test_two_processes_give_the_update_of_one_large_batch(
    tiny_model, tmp_path, monkeypatch, weights, shard
):
    """The two slice their MLPs and offload, and the one does neither."""
    (tmp_path / "sitecustomize.py").write_text(SMALL_SLICES)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    settings = {"weights": weights, "kl": 0.1, "optimizer_steps": 2}
    thrifty = {"shard": shard, "gradient_checkpointing": "offload"}
    alone = trainer(tiny_model, gradient_checkpointing=False, **settings)
    one_pack = [[replace(e, samples=e.samples[:1]) for e in random_groups()[0][:2]]]
    batches = [random_groups(0), random_groups(1), one_pack]
    expected = [alone.update(Update(b, str(tmp_path / f"a{n}"))) for n, b in enumerate(batches)]
    async with (
        start(tmp_path, tiny_model, tmp_path / "a0", **settings | thrifty) as worker,
        anyio.create_task_group() as saves,
    ):
        assert listening_addresses() == {"127.0.0.1"}
        for number in (1, 2):  # in the last, one process has no sample
            request = Update(batches[number], str(tmp_path / f"s{number}"))
            request.saves_later = weights == "full"
            metrics = (await worker.call(request, Updated, timeout=300)).metrics
            if request.saves_later:
                saves.start_soon(
                    partial(worker.call, timeout=300), AwaitSave(request.checkpoint), str
                )
            for name in ("loss", "grad_norm", "entropy", "kl", "logprob_gap"):
                assert metrics[name] == pytest.approx(expected[number].metrics[name], abs=2e-4)
        samples = samples_of(batches[0])
        scores = await worker.call(Score(samples), list[list[float]], timeout=300)
    assert_close(*(saved_moments(tiny_model, tmp_path / n, **settings) for n in ("s2", "a2")), 1e-3)
    assert scores == [pytest.approx(one, abs=1e-3) for one in alone.score(samples)]
    log = (tmp_path / "run" / "logs" / "learner.log").read_text()
    assert "Slicing the MLP is on" in log
    assert ("each process has the whole model" in log) != shard


async def test_two_sharded_processes_leave_their_devices_between_updates(tiny_model, tmp_path):
    settings = {"weights": "full", "dtype": "bfloat16", "kl": 0.1}
    digests = []
    for shared_gpus in (None, SharedGpus()):
        async with start(tmp_path, tiny_model, shared_gpus=shared_gpus, **settings) as worker:
            for seed in range(2):
                request = Update(random_groups(seed), str(tmp_path / "v"))
                updated = await worker.call(request, Updated, timeout=300)
        digests.append(updated.digest)
    assert digests[0] == digests[1]


@pytest.mark.parametrize("tiny_vision_model", ["qwen"], indirect=True)
async def test_a_vision_model_whose_processes_see_unequal_images(tiny_vision_model, tmp_path):
    folder, settings = RunFolder(tmp_path / "run"), {"weights": "full"}
    alone = trainer(tiny_vision_model, folder=folder.path, **settings)
    images = [folder.save_image(noise_png(seed)) for seed in range(3)]
    steps = [([Message("user", ("Hi", *images[:count]))], "ok") for count in (0, 1, 3)]
    group = [Trajectory(str(n), n, [one]) for n, one in enumerate(alone.tokenize(steps).samples)]
    alone.update(Update([group], str(tmp_path / "a")))
    async with start(tmp_path, tiny_vision_model, **settings) as worker:
        await worker.call(Update([group], str(tmp_path / "s")), Updated, timeout=300)
    assert_close(*(saved_moments(tiny_vision_model, tmp_path / name, **settings) for name in "sa"))
    require_whole(tmp_path / "s", str(tiny_vision_model))


@pytest.mark.parametrize(
    ("name", "weights"),
    [("Qwen3-VL MoE", "full"), ("Qwen3.5 MoE", "lora"), ("Gemma 3", "full")],
)
async def test_other_architectures_give_the_update_of_one_process(tmp_path, name, weights):
    MODELS[name](model := tmp_path / "model")
    folder = RunFolder(tmp_path / "run")
    settings = {"weights": weights, "kl": 0.1, "optimizer_steps": 2, "learning_rate": 1e-5}
    alone = trainer(model, folder=folder.path, **settings)
    sees = alone._policy_model.input_builder.image_token is not None
    samples = alone.tokenize(episode(folder, sees)).samples
    group = [Trajectory(str(n), n % 3, [one]) for n, one in enumerate(samples)]
    alone.update(Update([group], str(tmp_path / "a")))
    async with start(tmp_path, model, micro_batch_tokens=8192, **settings) as worker:
        await worker.call(Update([group], str(tmp_path / "s")), Updated, timeout=300)
    assert_close(*(saved_moments(model, tmp_path / one, **settings) for one in "sa"), 1e-3)
    if weights == "full":
        require_whole(tmp_path / "s", str(model))


async def test_the_error_of_any_process_is_the_one_reported(tiny_model, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SHORT_OF_MEMORY)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    with pytest.raises(Exception, match="rank 1") as caught:
        async with start(tmp_path, tiny_model) as worker:
            await worker.call(Update(random_groups(), str(tmp_path / "v")), Updated, timeout=300)
    assert ran_out_of_memory(describe(caught.value))


async def test_a_second_node_joins_by_torchruns_own_flags(tiny_model, tmp_path, monkeypatch):
    """In bfloat16, and with the coordinator beside the node that is not the first."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    flags = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    other = [sys.executable, "-m", "torch.distributed.run", *flags, "--node-rank=0"]
    own = {"gpus": (0,), "torchrun_args": (*flags, "--node-rank=1"), "dtype": "bfloat16"}
    with anyio.fail_after(600):
        async with (
            open_process("node", [*other, "-m", "dart.learn"], log=tmp_path / "node.log"),
            start(tmp_path, tiny_model, **own) as worker,
        ):
            await worker.call(Update(random_groups(), str(tmp_path / "s")), Updated, timeout=300)
    trainer(tiny_model).update(Update(random_groups(), str(tmp_path / "a")))
    moments = [saved_moments(tiny_model, tmp_path / name) for name in "sa"]
    assert {one.dtype for one in moments[0].values()} == {torch.float32}
    assert_close(*moments, tolerance=0.1)
