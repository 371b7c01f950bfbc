"""A user's advantage and loss in the real learner, against gradients from plain transformers."""

import math
import subprocess
import sys
import textwrap
import uuid

import pytest
import torch
from msgspec.structs import replace
from support.learners import (
    assert_close,
    random_groups,
    record_gradients,
    samples_of,
    train_config,
)
from transformers import AutoModelForCausalLM

from dart.actors import Fault
from dart.algorithm import loss_weights, low_entropy_steps
from dart.learn._plugin_trial import made_up_groups
from dart.learn._prefetch import to_trajectory
from dart.learn._requests import CheckPlugins, Load, Update
from dart.learn.trainer._plugin_check import check_plugins
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer
from dart.records import Task

IMPORTS = "import numpy, torch\nfrom dart.algorithm import grpo_loss, report_metric\n"
"""Two lines, so a plug-in is defined on line 3."""


@pytest.fixture
def plug(tmp_path, monkeypatch):
    """Write a module with a function `f` beside the config, and give its `module:name`."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(source):
        module = f"plugin_{uuid.uuid4().hex}"
        (tmp_path / f"{module}.py").write_text(IMPORTS + textwrap.dedent(source).lstrip())
        return f"{module}:f"

    return write


@pytest.fixture
def train(tiny_model, tmp_path):
    """Make one update of the full weights, and give its result and its gradient."""

    def update(groups=None, **settings):
        settings = train_config(weights="full", max_grad_norm=1e6, average="token", **settings)
        load = Load(str(tiny_model), settings, "", config_file=str(tmp_path / "config.toml"))
        learner = Trainer(load, ProcessGroup())
        gradients = record_gradients(learner)
        result = learner.update(Update(groups or random_groups(), str(tmp_path / "v")))
        return result, gradients[0] if gradients else None

    return update


@pytest.fixture
def check(tmp_path):
    """What `dart doctor` has the learner's process do."""

    def check(group_size=4, **settings):
        load = Load("", train_config(**settings), "", config_file=str(tmp_path / "config.toml"))
        groups = [
            [to_trajectory(episode, with_episode=True) for episode in group]
            for group in made_up_groups(group_size, Task("one"))
        ]
        check_plugins(CheckPlugins(load, groups))

    return check


def plain_gradient(tiny_model, samples, loss_of):
    """Of the mean over tokens of `loss_of(number of the sample, logprobs, entropy)`."""
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    losses = []
    for number, sample in enumerate(samples):
        logits = model(torch.tensor([sample.prompt + sample.reply])).logits[0]
        choices = torch.distributions.Categorical(logits=logits[len(sample.prompt) - 1 : -1])
        logprobs = choices.log_prob(torch.tensor(sample.reply))
        losses.append(loss_of(number, logprobs, choices.entropy()))
    torch.cat(losses).mean().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["list", "tuple", "numpy.array", "torch.tensor"])
def test_each_step_gets_its_own_advantage(tiny_model, plug, train, kind):
    advantage = plug(f"""
        def f(group):
            return [{kind}([e.reward - n for n in range(len(e.steps))]) for e in group]
    """)
    groups = random_groups()
    expected = [
        one.reward - n for group in groups for one in group for n in range(len(one.samples))
    ]
    _, gradient = train(advantage=advantage, importance="off")
    plain = plain_gradient(tiny_model, samples_of(groups), lambda n, now, _: -expected[n] * now)
    assert_close(gradient, plain)


def test_an_entropy_bonus_trains_steps_that_have_no_advantage(tiny_model, plug, train):
    loss = plug("""
        def f(tokens, options):
            return grpo_loss(tokens) - options["bonus"] * tokens.entropy
    """)
    mixed, other = random_groups()
    groups = [mixed, [replace(episode, reward=1) for episode in other]]
    rewards = torch.tensor([episode.reward for episode in mixed])
    standardised = ((rewards - rewards.mean()) / rewards.std()).tolist()
    advantages = [a for a, one in zip(standardised, mixed, strict=True) for _ in one.samples]
    advantages += [0] * len(samples_of(groups[1:]))

    def loss_of(number, logprobs, entropy):
        return -advantages[number] * logprobs - 0.7 * entropy

    result, gradient = train(groups, loss=loss, options={"bonus": 0.7}, importance="off")
    assert_close(gradient, plain_gradient(tiny_model, samples_of(groups), loss_of))
    assert result.metrics["clip_fraction"] == 0


def test_reported_metrics_are_means_under_the_plugins_name(plug, train):
    advantage = plug("""
        def f(group):
            report_metric("size", len(group))
            return [episode.reward for episode in group]
    """)
    loss = plug("""
        def f(tokens):
            report_metric("entropy", tokens.entropy)
            report_metric("of_nothing", tokens.entropy[:0])
            return -tokens.advantages * tokens.logprobs
    """)
    metrics = train(advantage=advantage, loss=loss, micro_batch_tokens=12)[0].metrics
    assert metrics["advantage/size"] == (4 + 3) / 2
    assert metrics["loss/entropy"] == pytest.approx(metrics["entropy"])
    assert "loss/of_nothing" not in metrics


MISTAKES = [
    ("advantage", "1 / 0", ":4: train.advantage raised ZeroDivisionError: division by zero"),
    ("advantage", "exit(0)", ":4: train.advantage raised SystemExit"),
    ("advantage", "None", ":3: train.advantage gave None. It must give one number, or one list"),
    ("advantage", "[0.5]", ":3: train.advantage gave 1 values. It .* each of the 4 episodes"),
    ("advantage", "[[0] * 9 for _ in given]", r"gave 9 values for episode .* of its \d steps"),
    ("advantage", "[float('nan') for _ in given]", "gave nan for episode .* finite numbers"),
    ("advantage", "['1' for _ in given]", "gave '1' for episode .* finite numbers"),
    ("advantage", "given.sort()", ":4: train.advantage raised AttributeError"),
    ("advantage", "report_metric('a b', 1)", ":4: .*a metric's name has"),
    ("loss", "given.logprob", ":4: train.loss raised AttributeError"),
    ("loss", "given.logprobs.mean()", r":3: train.loss gave a tensor shaped \(\). It .* \(\d+,\)"),
    ("loss", "given.logprobs.tolist()", r":3: train.loss gave \[.* must give a tensor"),
    ("loss", "given.old_logprobs", ":3: train.loss gave a tensor with no gradient"),
    ("loss", "given.logprobs.log()", ":3: train.loss gave nan. It must give finite losses"),
    ("loss", "(0 * given.logprobs).sqrt()", ":3: train.loss gave a loss whose gradient is not"),
    ("loss", "given.logprobs.exp().add_(1)", ":3: train.loss gave a loss whose gradient failed"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("key", "result", "message"), MISTAKES)
def test_a_mistake_is_named_by_the_update_and_by_the_check_before(
    plug, train, check, tmp_path, key, result, message
):
    settings = {key: plug(f"def f(given):\n    return {result}\n")}
    for attempt in (lambda: train(**settings), lambda: check(**settings)):
        with pytest.raises(Fault, match=message) as caught:
            attempt()
        assert str(caught.value).startswith(f"{tmp_path}/plugin_")
        assert not caught.value.retryable
    assert not (tmp_path / "v").exists()


def test_the_check_gives_whole_episodes_in_groups_of_the_configs_size(plug, check):
    advantage = plug("""
        def f(group):
            assert all(e.task_id == "one" and e.ended_at > e.started_at for e in group)
            assert all(s.prompt and s.actions and s.prompt_token_ids for s in group[0].steps)
            return [episode.reward / (len(group) - 1) for episode in group]
    """)
    check(advantage=advantage)
    with pytest.raises(Fault, match=r":6: train.advantage raised ZeroDivisionError"):
        check(group_size=1, advantage=advantage)


@pytest.mark.parametrize(("options", "expected"), [({}, 2), ({"k": 3}, 3)])
def test_a_functions_own_options_stand_unless_the_config_has_some(plug, train, options, expected):
    advantage = plug("""
        def g(group, options):
            report_metric("k", options["k"])
            return [episode.reward for episode in group]

        import functools
        f = functools.partial(g, options={"k": 2})
    """)
    assert train(advantage=advantage, options=options)[0].metrics["advantage/k"] == expected


def test_a_loss_is_not_blamed_for_a_servers_nan(plug, train):
    groups = random_groups()
    sample = groups[0][0].samples[0]
    groups[0][0].samples[0] = replace(sample, logprobs=[math.nan] * len(sample.reply))
    result, _ = train(groups, loss=plug("def f(tokens):\n    return grpo_loss(tokens)\n"))
    assert (result.digest, result.metrics) == (None, {"skipped_steps": 1})


@pytest.mark.parametrize(
    ("average", "expected"),
    [
        ("episode", [1 / 8, 1 / 8, 1 / 12]),
        ("sequence", [1 / 3, 1 / 9, 1 / 18]),
        ("token", [1 / 10] * 3),
    ],
)
def test_loss_weights(average, expected):
    assert loss_weights([1, 3, 6], ["a", "a", "b"], average) == pytest.approx(expected)


def test_steps_that_tie_with_the_last_one_kept_stay():
    assert low_entropy_steps([0.1, 0.9, 0.5, 0.5], share=0.5) == [0]


@pytest.mark.slow
def test_only_the_loss_needs_torch():
    program = """
        import sys
        from dart import algorithm
        assert algorithm.episode_advantage and "torch" not in sys.modules
        assert all(getattr(algorithm, name) for name in algorithm.__all__)
        assert "torch" in sys.modules
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True, timeout=120)
