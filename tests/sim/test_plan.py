"""`dart plan`, against throughputs that can be worked out by hand."""

import json
from random import Random

import pytest
from support.runs import game_config, write_config

import dart
from dart.cli import main
from dart.sim._measure import _crowding, _fit_server

# An episode takes 10 s to start and two steps of 5 s, so a VM plays 180 in an hour.
TIMES = """
env.max_concurrent = 4
[plan]
boot = 10
setup = 0
generate = 4
act = 1
score = 0
stop = 0
publish = 0
spread = 0
steps = [2, 2]
server_calls = 8
"""


@pytest.fixture(autouse=True)
def short_simulations(monkeypatch):
    monkeypatch.setattr("dart.sim._forecast._EPISODES", 30)
    monkeypatch.setattr("dart.envs.osworld._pool._POLL_SECONDS", 20)


def plan(folder, capsys, *overrides):
    flags = [part for override in overrides for part in ("--set", override)]
    assert main(["plan", str(write_config(folder, text=TIMES)), "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "bottleneck", "per_hour"),
    [
        ("policy.max_concurrent=2", "VMs", 720),
        ("plan.server_calls=1", "model servers", 450),
        ("policy.max_concurrent=1", "model slots", 450),
    ],
)
def test_it_names_the_bottleneck_and_its_rate(tmp_path, capsys, override, bottleneck, per_hour):
    own = plan(tmp_path, capsys, override)["layouts"][0]
    assert own["bottleneck"] == bottleneck
    assert own["episodes_per_hour"] == pytest.approx(per_hour, rel=0.1)


@pytest.mark.slow
def test_a_slow_learner_gets_the_spare_gpu_and_fewer_vms(tmp_path, capsys):
    training = ["policy.gpus=[0,1]", "train.gpus=[2]", "train.groups_per_update=1"]
    found = plan(tmp_path, capsys, *training, "plan.update=200")
    own, best = found["layouts"][0], found["best"]
    assert (own["bottleneck"], own["trained_per_hour"]) == ("learner", pytest.approx(72))
    assert (best["vms"], best["servers"], best["learner_gpus"]) == (1, 1, 2)
    assert best["trained_per_hour"] == pytest.approx(144)


@pytest.mark.slow
def test_more_vms_are_tried_where_sampling_and_training_take_turns(tmp_path, capsys):
    turns = ["train.max_staleness=0", "train.groups_per_update=2", "plan.update=40"]
    found = plan(tmp_path, capsys, *turns, "env.max_concurrent=2", "plan.spread=0.01")
    assert (found["best"]["vms"], found["best_at_hand"]["vms"]) == (8, 2)
    assert found["best"]["trained_per_hour"] == pytest.approx(8 * 3600 / 60, rel=0.03)


@pytest.mark.slow
def test_a_long_queue_is_not_taken_for_the_lasting_rate(tmp_path, capsys):
    queue = ["train.max_staleness=12", "train.groups_per_update=1", "plan.update=200"]
    own = plan(tmp_path, capsys, *queue, "plan.max_vms=4", "env.max_concurrent=1")["layouts"][0]
    assert (own["bottleneck"], own["episodes_per_hour"]) == ("learner", pytest.approx(72, rel=0.1))


@pytest.mark.slow
def test_it_measures_an_earlier_run_and_says_where_each_figure_is_from(tmp_path, vllm, capsys):
    dart.run(game_config(tmp_path, vllm, "env.options.seconds=0.2"))
    stated = ["--set", "plan.generate=1", "--set", "plan.server_calls=1"]
    config, earlier = str(tmp_path / "config.toml"), str(tmp_path / "run")
    assert main(["plan", config, "--from", earlier, *stated]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert float(lines["measured"].split()[2]) >= 0.2
    assert lines["measured"].endswith("steps 1")
    assert lines["stated"].endswith("generate 1.13 s, server_calls 1")
    assert "More GPUs for the policy" in lines["Best:"]


@pytest.mark.parametrize(("clients", "expected"), [(12, (3, None)), (9, (3, None)), (2, (2, True))])
def test_a_servers_capacity_is_found_only_if_it_was_full(clients, expected):
    chance, seats, asking, spans = Random(0), [0.0] * 3, [0.0] * clients, []
    for _ in range(1500):
        client, seat = asking.index(min(asking)), seats.index(min(seats))
        seats[seat] = max(seats[seat], asking[client]) + chance.uniform(0.9, 1.1)
        spans.append((asking[client], seats[seat]))
        asking[client] = seats[seat] + chance.expovariate(1 / 3)
    fitted = _fit_server(_crowding(spans))
    assert (fitted["server_calls"], fitted.get("never_full")) == expected
    assert fitted["generate"].mean == pytest.approx(1, rel=0.08)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--set", "plan.steps=[9, 3]"], "plan.steps must be the fewest and the most"),
        (["--set", "env.max_concurrent=5000"], "is too large to simulate"),
        (["--set", "train.kl=0", "--set", "plan.signal=0.0001"], "Raise plan.signal"),
        (["--from", "nowhere"], "nowhere: holds no run"),
    ],
)
def test_bad_input_is_refused(tmp_path, capsys, flags, said):
    assert main(["plan", str(write_config(tmp_path, text=TIMES)), *flags]) == 2
    assert said in capsys.readouterr().err
