"""If one of these changes, a resumed run plays its work again or loses sight of it.

A new setting may enter a fingerprint only when it is set.
"""

import pytest
from release import fingerprints, projects, stored

RELEASED = stored.recorded("fingerprints")


@pytest.fixture(autouse=True)
def forget_plugins():
    with projects.forgetting_plugins():
        yield


@pytest.mark.parametrize("case", RELEASED["exams"])
def test_an_evaluation_keeps_its_fingerprint(case, tmp_path):
    found = fingerprints.exam(tmp_path, fingerprints.EVALUATIONS[case])
    assert found == RELEASED["exams"][case]


@pytest.mark.parametrize("case", RELEASED["pool keys"])
def test_an_imported_success_keeps_its_key(case, tmp_path, vllm, learner):
    found = fingerprints.pool_keys(tmp_path, vllm, fingerprints.POOLS[case])
    assert found == RELEASED["pool keys"][case]


@pytest.mark.slow
@pytest.mark.parametrize("case", RELEASED["plans"])
def test_ids_seeds_and_the_held_out_split_stay(case, tmp_path, vllm):
    found = fingerprints.plan(tmp_path, vllm, fingerprints.PLANS[case])
    assert found == RELEASED["plans"][case]


def test_the_evaluation_of_a_checkpoint_keeps_its_folder(tmp_path, vllm):
    project = stored.unpack(stored.TRAINED_RUN, tmp_path)
    found = fingerprints.checkpoint_evaluation_folder(project, vllm)
    assert found == RELEASED["folder of version 3"]
