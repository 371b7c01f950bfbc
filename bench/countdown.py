"""What blind policies solve, exactly, of the held-out puzzles of the `countdown` preset.

python bench/countdown.py [CONFIG]
"""

import itertools
import sys
from statistics import mean

import dart
from dart.countdown import compute_score
from dart.rollout._evaluations import evaluation_groups
from dart.tasks import split_tasks, table_tasks

BRACKETS = ("({0}{x}{1}){y}{2}", "{0}{x}({1}{y}{2})")


def templates(orders, signs, shapes):
    return [
        shape.format(*(f"{{{place}}}" for place in order), x=x, y=y)
        for order, shape, x, y in itertools.product(orders, shapes, signs, signs)
    ]


def scores(template, truths):
    return [compute_score(template.format(*truth["numbers"]), truth) for truth in truths]


def chance(choices, truths):
    """The share that is solved by a uniform choice among each puzzle's valid expressions."""
    by_puzzle = zip(*(scores(template, truths) for template in choices), strict=True)
    return mean(mean(one["score"] for one in tried if one["valid"]) for tried in by_puzzle)


def main():
    config = dart.load_config(sys.argv[1] if sys.argv[1:] else "config/countdown.toml")
    split = split_tasks(config, table_tasks(config, print))
    truth_of = {task.id: task.data["reward_model"]["ground_truth"] for task in split.eval}
    groups = evaluation_groups(config, split.eval, 0)
    truths = [truth_of[group.task_id] for group in groups for _ in range(group.size)]
    print(f"{len(split.train)} training puzzles, {len(split.eval)} held out, {len(groups)} played")

    every = templates(itertools.permutations(range(3)), "+-*/", BRACKETS)
    in_order = templates([range(3)], "+-*", ["{0}{x}{1}{y}{2}"])
    print(f"A random valid expression, of {len(every)}: {chance(every, truths):.1%}")
    print(f"Random + - * between the numbers as shown: {chance(in_order, truths):.1%}")
    solved = {one: mean(score["score"] for score in scores(one, truths)) for one in every}
    best = max(solved, key=solved.get)
    print(f"The best fixed template, {best.format(*'abc')}: {solved[best]:.1%}")


if __name__ == "__main__":
    main()
