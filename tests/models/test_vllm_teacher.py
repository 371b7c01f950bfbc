"""Opt-in: a teacher behind a real vLLM, against the one that dart loads and plain transformers."""

from pathlib import Path

import pytest
import structlog
from msgspec.structs import replace
from support.learners import plain_logprobs, trainer
from support.real_vllm import MARKS, PROGRAM
from support.runs import game_config
from support.vision import noise_png
from transformers import AutoModelForCausalLM

from dart.actors import Fault
from dart.config import TeacherConfig
from dart.learn.teacher._scorer import open_scorer
from dart.policy._vllm import open_vllm
from dart.records import Message, Sample
from dart.store import RunFolder
from dart.testing import write_tiny_llama, write_tiny_qwen

pytestmark = MARKS
CONTEXT = 1024


@pytest.fixture
def anyio_backend():
    return "asyncio"


def configure(tmp_path, model, *settings):
    vllm = [f"policy.vllm={Path.cwd() / PROGRAM}", "policy.gpus=0"]
    vllm += [f'policy.vllm_args=["--max-model-len={CONTEXT}", "--enable-scale-out"]']
    own = [f"policy.model={model}", f"teacher.model={model}", "train.device=cpu"]
    return game_config(tmp_path, None, *vllm, *own, *settings)


def served(config, url, key, **policy):
    teacher = TeacherConfig(model=config.teacher.model, urls=(url,), api_key=key)
    return replace(config, teacher=teacher, policy=replace(config.policy, **policy))


async def scores(config, samples):
    async with open_scorer(config, structlog.get_logger()) as scorer:
        return await scorer.score(samples)


def largest_gap(ours, theirs):
    pairs = zip(ours, theirs, strict=True)
    return max(abs(a - b) for one, other in pairs for a, b in zip(one, other, strict=True))


async def test_text(tmp_path):
    config = configure(tmp_path, model := "HuggingFaceTB/SmolLM2-135M-Instruct")
    questions = {"Click the button Ok.": "click Ok", "Say 你好.": "你好! " * 20, "Hi": "x"}
    steps = [([Message("user", (text,))], reply) for text, reply in questions.items()]
    samples = trainer(model).tokenize(steps).samples
    too_long = [Sample([5] * length, [6]) for length in (CONTEXT - 1, CONTEXT + 9)]
    async with open_vllm(config, [0]) as server:
        remote = await scores(served(config, *server), samples + too_long)
        stranger = str(write_tiny_llama(tmp_path / "stranger"))
        with pytest.raises(Fault, match="has another tokenizer"):
            await scores(served(config, *server, model=stranger), samples)
    assert remote[3:] == ["too_long_for_teacher"] * 2
    plain = AutoModelForCausalLM.from_pretrained(model, dtype="float32").requires_grad_(False)
    expected = [plain_logprobs(plain, one.prompt, one.reply).tolist() for one in samples]
    gaps = [largest_gap(remote[:3], other) for other in (await scores(config, samples), expected)]
    print(f"text: {gaps[0]:.1e} from the local teacher, {gaps[1]:.1e} from transformers")
    assert max(gaps) < 1e-3


@pytest.mark.parametrize("family", ["qwen2.5-vl", "smolvlm"])
async def test_images(tmp_path, family):
    settings = ["env.observe=screenshot", "agent.max_images=3", "rollout.max_steps=3"]
    if family == "smolvlm":  # it puts other tokens around an image's
        model = "HuggingFaceTB/SmolVLM-256M-Instruct"
        settings += ["policy.processor.do_image_splitting=false"]
        settings += ["policy.processor.backend=pil"]  # so that both resize with one library
    else:
        model = write_tiny_qwen(tmp_path / "model")
    config = configure(tmp_path, model, *settings)
    folder = RunFolder(config.run.dir)
    sizes = [(168, 224), (168, 224), (308, 112)]  # Qwen resizes none of these
    first, *others = [folder.save_image(noise_png(*one)) for one in enumerate(sizes)]
    # The last repeats one, which vLLM then has in its prefix cache.
    shown = [[], [first], [others[0]], [first, *others], [first]]
    steps = [([Message("user", ("Look.", *images, "Act."))], "click(12,34)") for images in shown]
    learner = trainer(model, folder=folder.path, images=config.image_settings)
    samples = learner.tokenize(steps).samples
    too_long = replace(samples[1], reply=[samples[1].reply[0]] * CONTEXT)
    async with open_vllm(config, [0]) as server:
        one_by_one = served(config, *server)
        one_by_one = replace(one_by_one, teacher=replace(one_by_one.teacher, max_concurrent=1))
        *remote, refused = await scores(one_by_one, [*samples, too_long])
        if family != "smolvlm":
            smaller = {"min_pixels": 3136, "max_pixels": 12544}
            with pytest.raises(Fault, match=r"lays out an image .* otherwise"):
                await scores(served(config, *server, processor=smaller), samples)
    assert refused == "too_long_for_teacher"
    gap = largest_gap(remote, await scores(config, samples))
    seen = largest_gap(remote[1:2], remote[2:3])
    print(f"{family}: {gap:.1e} from the local teacher; another image moves them by {seen:.1e}")
    assert gap < 1e-3 < seen / 10
