"""A run that the release's real learner trained resumes, in another folder than it began in."""

import pytest
import torch
from release import stored
from release.outputs import printed_json
from support.runs import run_dart

POOL = "SELECT id, task_hash, source, reward, samples FROM dart_pool ORDER BY id"
VERSIONS = "SELECT number, name, metrics FROM dart_versions ORDER BY number"
EVALUATED = """
    SELECT played.id, played.group_id, played.outcome, played.reward
    FROM dart_episodes AS played JOIN dart_groups AS planned ON planned.id = played.group_id
    WHERE planned.eval_version <= 3 ORDER BY played.id
"""


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    """The run as it was interrupted, at version 3 of 4."""
    return stored.unpack(stored.TRAINED_RUN, tmp_path_factory.mktemp("before")) / "run"


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    project = stored.unpack(stored.TRAINED_RUN, tmp_path_factory.mktemp("after"))
    result = run_dart("run", "config.toml", cwd=project)
    assert result.returncode == 0, result.stderr
    return project / "run"


@pytest.mark.slow
def test_training_continues_from_the_stored_checkpoint(before, after):
    versions = stored.select(after, VERSIONS)
    assert len(versions) == 4
    assert versions[:3] == stored.select(before, VERSIONS)

    old = stored.checkpoint_state(before / "checkpoints" / "v000003")
    new = stored.checkpoint_state(after / "checkpoints" / "v000004")
    assert new.keys() == old.keys()
    for name in {key.rpartition("/")[0] for key in old}:
        assert new[f"{name}/step"] == 4
        # One step of AdamW leads from the stored weights and moments to the new ones.
        gradient = (new[f"{name}/exp_avg"] - 0.9 * old[f"{name}/exp_avg"]) / 0.1
        squares = 0.999 * old[f"{name}/exp_avg_sq"] + 0.001 * gradient**2
        torch.testing.assert_close(new[f"{name}/exp_avg_sq"], squares, rtol=1e-3, atol=1e-14)
        mean = new[f"{name}/exp_avg"] / (1 - 0.9**4)
        spread = (squares / (1 - 0.999**4)).sqrt() + 1e-8
        weight = old[f"{name}/weight"] - 0.005 * mean / spread
        torch.testing.assert_close(new[f"{name}/weight"], weight, rtol=0, atol=1e-5)


@pytest.mark.slow
def test_no_evaluation_is_played_again_or_lost(before, after):
    assert stored.select(after, EVALUATED) == stored.select(before, EVALUATED)

    earlier = printed_json("status", before)
    later = printed_json("status", after)
    assert earlier["state"] == "interrupted"
    assert later["state"] == "finished"
    assert [result["version"] for result in later["evals"]] == [0, 2, 4]
    assert later["evals"][:2] == earlier["evals"]


@pytest.mark.slow
def test_the_pool_stays(before, after):
    """A success that was tokenised again would name the new folder as its `source`."""
    imported = stored.select(before, POOL)
    assert len(imported) > 1
    assert stored.select(after, POOL) == imported
