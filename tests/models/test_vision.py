"""Both vision architectures, in the embedded server and the learner, against plain transformers."""

import io

import anyio
import PIL.Image
import pytest
import torch
import transformers
from msgspec.structs import replace
from peft import PeftModel
from support.learners import trainer
from support.runs import game_config
from support.vision import noise_png, play, uitars_prompts

from dart.actors import Fault
from dart.learn._requests import Trajectory, Update
from dart.policy import Policy
from dart.records import Message
from dart.store import RunFolder

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def configure(tmp_path, tiny_vision_model):
    settings = [f"policy.model={tiny_vision_model}", "agent.kind=uitars", "policy.max_tokens=6"]
    return lambda *more: game_config(tmp_path, None, *settings, "rollout.max_steps=7", *more)


def generated(folder, checkpoint, config, sample):
    """The logprobs of the sample's reply, from transformers' own `generate`."""
    is_adapter = checkpoint and (checkpoint / "adapter_config.json").exists()
    source = checkpoint if checkpoint and not is_adapter else folder
    model = transformers.AutoModelForImageTextToText.from_pretrained(source)
    processor = transformers.AutoImageProcessor.from_pretrained(source, **config.image_settings)
    paths = [RunFolder(config.run.dir).image_path(image.sha256) for image in sample.images]
    images = [PIL.Image.open(io.BytesIO(path.read_bytes())) for path in paths]
    inputs = {
        "input_ids": torch.tensor([sample.prompt]),
        **processor([images], return_tensors="pt"),
    }
    if model.config.model_type == "qwen2_5_vl":
        inputs["mm_token_type_ids"] = (inputs["input_ids"] == model.config.image_token_id).int()
    output = (PeftModel.from_pretrained(model, checkpoint) if is_adapter else model).generate(
        **inputs,
        max_new_tokens=len(sample.reply),
        prefix_allowed_tokens_fn=lambda _, so_far: [sample.reply[len(so_far) - len(sample.prompt)]],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return [
        step[0].log_softmax(-1)[t].item()
        for step, t in zip(output.logits, sample.reply, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["lora", "full"])
async def test_server_learner_and_transformers_agree(tiny_vision_model, configure, weights):
    config, firsts = configure(f"train.weights={weights}"), []
    folder, policy = RunFolder(config.run.dir), Policy(config)
    prompts = uitars_prompts(config, folder, map(noise_png, range(7)), "abcdefg")
    # The same tokens with other pixels, which no cache may take for the first step.
    prompts += uitars_prompts(config, folder, [noise_png(9)], "a")
    images = config.image_settings
    learner = trainer(tiny_vision_model, folder=folder.path, images=images, weights=weights)
    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        for checkpoint in (None, folder.checkpoint(1)):
            samples = await play(policy, folder, prompts)
            assert [len(sample.images) for sample in samples] == [1, 2, 3, 4, 5, 5, 5, 1]
            assert learner.score(samples) == [pytest.approx(s.logprobs, abs=1e-4) for s in samples]
            for sample in samples[-2:]:
                plain = generated(tiny_vision_model, checkpoint, config, sample)
                assert sample.logprobs == pytest.approx(plain, abs=1e-4)
            firsts.append(samples[0].logprobs[0])
            if checkpoint is None:
                group = [Trajectory("won", 1, samples[:7]), Trajectory("lost", 0, samples[7:])]
                learner.update(Update([group], str(folder.checkpoint(1))))
                await policy.publish(policy.trained(1, "dart-v1", folder.checkpoint(1)))
        tasks.cancel_scope.cancel()
    assert abs(firsts[0] - firsts[1]) > 0.01
    assert learner._policy_model.input_builder.features.images_encoded == 8


def test_a_pool_episode_that_would_break_an_update_is_turned_away(
    tiny_vision_model, tiny_model, tmp_path
):
    damaged = RunFolder(tmp_path).save_image((png := noise_png(0))[:60] + bytes(40) + png[100:])
    steps = [([Message("user", (damaged,))], "ok")]
    for model, problem in ((tiny_vision_model, "is unusable"), (tiny_model, "takes no images")):
        assert problem in trainer(model, folder=tmp_path).tokenize(steps).problem


def test_what_cannot_be_read_as_it_was_sampled(tiny_vision_model, tmp_path):
    learner = trainer(tiny_vision_model, folder=tmp_path)
    image, mark = (
        RunFolder(tmp_path).save_image(noise_png(0)),
        learner._policy_model.input_builder.image_token,
    )
    spelled = learner._policy_model.chat.tokenizer.convert_ids_to_tokens(mark)
    steps = [([Message("user", (image, text))], "ok") for text in ("", spelled)]
    plain, good = learner.tokenize(steps).samples
    assert good.prompt.count(mark) == plain.prompt.count(mark)
    assert learner._policy_model.chat.tokenizer.decode(good.reply) == "ok<|im_end|>"
    good = replace(good, logprobs=[-1.0] * 3)
    samples = {
        "fine": good,
        "image_token": replace(good, reply=[5, mark, 6]),
        "image_mismatch": replace(good, prompt=[mark, *good.prompt]),
    }
    group = [Trajectory(name, n, [sample]) for n, (name, sample) in enumerate(samples.items())]
    unused = learner.update(Update([group], str(tmp_path / "v"))).unused
    assert unused == {"image_token": "image_token", "image_mismatch": "image_mismatch"}
    with pytest.raises(Fault, match="mm-processor-kwargs the same settings"):
        learner.update(Update([group[2:] * 2], str(tmp_path / "v")))
