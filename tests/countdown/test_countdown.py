"""The countdown preset's puzzles and reward."""

import pytest
from support.runs import ROOT

import dart
from dart.countdown import compute_score, demonstrations, puzzles
from dart.tasks import split_tasks, table_tasks

PUZZLE = {"numbers": [8, 3, 3], "target": 8}


@pytest.mark.parametrize(
    ("reply", "score", "valid"),
    [
        ("8+3-3", 1, 1),
        (" 3 \u00d7 (8 / 3) = 8\n", 1, 1),
        ("<think>8*3*3</think> So <answer>8/3*3</answer>.", 1, 1),
        ("8+3+3", 0, 1),
        ("8+3+3 = 8", 0, 1),
        ("8", 0, 0),
        ("8+3-3+3-3", 0, 0),
        ("8+4-4", 0, 0),
        ("8/(3-3)", 0, 0),
        ("8*3//3", 0, 0),
        ("8**3**3", 0, 0),
        ("8+3-3.0", 0, 0),
        ("8(3)(3)", 0, 0),
        ("8+3-3 # or", 0, 0),
        ("8+3+3 or 8+3-3", 0, 0),
        ("exit(8+3-3)", 0, 0),
        ("", 0, 0),
        ("()", 0, 0),
        ("\ud800\0", 0, 0),
        pytest.param("(" * 97 + "8+3-3" + ")" * 97, 1, 1, id="deep"),
        pytest.param("(" * 200, 0, 0, id="open"),
        pytest.param("-" * 199 + "8", 0, 0, id="signs"),
        pytest.param("(" * 10**5 + "8+3-3" + ")" * 10**5, 0, 0, id="too deep"),
        pytest.param("9" * 10**6, 0, 0, id="too long"),
    ],
)
def test_only_arithmetic_on_exactly_the_numbers_scores(reply, score, valid):
    assert compute_score(reply, PUZZLE) == {"score": score, "valid": valid}


def test_no_two_rows_are_the_same_puzzle():
    truths = [row["reward_model"]["ground_truth"] for row in puzzles()]
    distinct = {(*sorted(truth["numbers"]), truth["target"]) for truth in truths}
    assert len(distinct) == len(truths) > 500


@pytest.mark.parametrize("split_seed", [0, 1])
def test_the_warm_up_sees_right_solutions_of_training_puzzles_only(split_seed):
    config = dart.load_config(ROOT / "config/countdown.toml", [f"eval.split_seed={split_seed}"])
    split = split_tasks(config, table_tasks(config, print))
    trained = {str(task.data["prompt"]): task.data["reward_model"] for task in split.train}
    assert len(split.eval) >= config.eval.episodes
    assert not trained.keys() & {str(task.data["prompt"]) for task in split.eval}
    shown = demonstrations(config)
    assert shown
    for *prompt, reply in (row["messages"] for row in shown):
        assert compute_score(reply["content"], trained[str(prompt)]["ground_truth"])["score"] == 1
