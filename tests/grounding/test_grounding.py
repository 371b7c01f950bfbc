"""The `grounding` preset. Whether it learns is for `python -m bench.grounding` to say."""

import pytest
import transformers
from safetensors.torch import load_file
from support.runs import ROOT, stored_episodes

import dart
from dart.agents._clicker import QUESTIONS
from dart.grounding import click_centre
from dart.grounding._points import coordinate_tokens
from dart.records import Element, Observation
from dart.store import open_for_reading

SHRUNKEN = [
    *("warmup.solver_episodes=4", "warmup.batch_size=4", "warmup.epochs=25"),
    *("warmup.learning_rate=0.005", "train.groups_per_update=2", "train.max_updates=3"),
    *("train.lr_warmup=1", "train.max_staleness=0", "env.max_concurrent=2", "eval.episodes=2"),
]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # one whole run is enough


@pytest.mark.parametrize(("x", "y", "reply"), [(17, 67, "20,70"), (141, 194, "140,190")])
def test_the_solver_replies_in_the_models_tokens(x, y, reply):
    assert click_centre(Observation("", elements=[Element("Click Me!", x=x, y=y)])) == reply
    assert {reply[: reply.index(",")], reply[reply.index(",") :]} <= set(coordinate_tokens())


@pytest.mark.slow
@pytest.mark.anyio
async def test_the_preset_builds_its_model_warms_up_and_trains_the_tower(tmp_path):
    (tmp_path / "config.toml").write_text((ROOT / "config" / "grounding.toml").read_text())
    config = dart.load_config(tmp_path / "config.toml", SHRUNKEN)
    summary = await dart.arun(config)
    assert [evaluation.version for evaluation in summary.evals] == [0, 1, 4]

    tokenizer = transformers.AutoTokenizer.from_pretrained(config.policy.model)
    assert tokenizer.tokenize("70,120") == ["70", ",120"]
    trained = [one for one in await stored_episodes(config) if one.split == "train"]
    assert {one.reward for one in trained} == {0, 1}
    [question] = trained[0].steps[0].prompt
    assert question.parts == (trained[0].steps[0].screenshot, QUESTIONS["point"])

    # The server must sample with each version's own tower, and not from features that it cached.
    async with open_for_reading(config.run.dir) as reader:
        gaps = [one.metrics["fresh_logprob_gap"] for one in (await reader.versions())[1:]]
    assert max(gaps) < 1e-4
    warmed_up, last = (
        load_file(config.run.dir / "checkpoints" / name / "model.safetensors")
        for name in ("v000001", "v000004")
    )
    patches = "model.visual.patch_embed.proj.weight"
    assert not last[patches].equal(warmed_up[patches])
