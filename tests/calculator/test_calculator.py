import json

import pytest
from support.own import last_said
from support.runs import ROOT, stored_episodes

import dart
from dart.calculator import questions, reward
from dart.calculator._arithmetic import evaluate, to_text
from dart.testing import MODEL, completion

TOWER = "9**9**9**9"


@pytest.mark.parametrize(
    ("text", "value"),
    [("23*47", "1081"), ("0.1+0.2", "0.3"), ("2^10", "1024"), ("7÷2", "3.5"), ("sqrt(16)", "4")],
)
def test_arithmetic(text, value):
    assert to_text(evaluate(text)) == value


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (TOWER, "too large"),
        ("pow(9, pow(9, 9))", "too large"),
        ("(1/3)**-99999999", "too large"),
        ("factorial(10**9)", "too large"),
        ("1e308*1e308", "too large"),
        ("1/0", "division by zero"),
        ("9" * 501, "longer than"),
        ("(" * 240 + "1" + ")" * 240, "not arithmetic"),
        ("open('x')", "not arithmetic"),
        ("'a'*9", "not arithmetic"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_unbounded_or_no_arithmetic_is_refused(text, reason):
    with pytest.raises(ValueError, match=reason):
        evaluate(text)


@pytest.mark.parametrize(
    ("reply", "truth", "earned"),
    [
        ("So ### ANSWER: 0.667 ### done", "2/3", 1),
        ("###ANSWER:(C)", "C", 1),
        ("c", "C", 0),
        ("C) 6", "C", 0),
        ("1,081", 1081, 1),
        ("1100", "1081", 0),
        ("None", "15", 0),
        (TOWER, "15", 0),
    ],
)
def test_the_reward_follows_calc_x(reply, truth, earned):
    assert reward({"result": truth}, reply) == earned


def test_a_generated_question_takes_only_the_exact_number():
    row = questions()[0]
    near = [row["result"], f"{row['result']}+0", str(int(row["result"]) + 1)]
    assert [reward(row, reply) for reply in near] == [1, 0, 0]


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_tower_of_powers_holds_up_no_episode(tmp_path, vllm):
    def reply(request):
        said = last_said(request)
        if said == "Result: Error: too large":
            return completion(TOWER)
        if said.startswith("Result: "):
            return completion(said.removeprefix("Result: "))
        return completion(f'[calculate(expression="{said}")]')

    rows = [{"id": sum_, "question": sum_, "result": "1081"} for sum_ in (TOWER, "23*47")]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    preset = (ROOT / "config" / "calculator.toml").read_text().partition("[train]")[0]
    (tmp_path / "config.toml").write_text(preset.replace("generator =", 'file = "rows.json" #'))
    vllm.reply, settings = reply, [f"policy.model={MODEL}", f'policy.urls=["{vllm.url}"]']
    await dart.arun(config := dart.load_config(tmp_path / "config.toml", settings))
    ends = {(one.task_id, one.steps[1].reply, one.reward) for one in await stored_episodes(config)}
    assert ends == {(TOWER, TOWER, 0), ("23*47", "1081", 1)}


@pytest.mark.parametrize(("blank", "reply"), [("", ""), (" ", ""), (None, "None")])
def test_a_row_without_a_result_rewards_no_reply(blank, reply):
    with pytest.raises(ValueError, match="no `result`"):
        reward({"result": blank}, reply)
