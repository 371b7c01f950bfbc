"""The hashes and ids by which a resumed run recognises its own work."""

import json

from msgspec.structs import replace
from release import internals
from release.projects import FUNCTION, GAME, as_flags, call_a_tool, write_project
from release.stored import select
from support.runs import png

import dart

MINIWOB = ["tasks.root=pages", "tasks.names=click"]
OSWORLD = [
    "env.kind=osworld",
    "env.urls=http://127.0.0.1:50003",  # never called
    "env.token=token",
    "tasks.root=examples",
    "tasks.names=os/one",
]
AGENT_SETTINGS = [
    "agent.timeout=7",
    "agent.spent_reward=-1",
    "agent.max_images=3",
    "agent.drop_images=2",
    "agent.max_texts=4",
    "agent.language=German",
    "agent.offer_call_user=true",
    "agent.page_text=false",
    "agent.click_by=point",
]
EVALUATIONS = {
    "miniwob, plain": MINIWOB,
    "miniwob, plain, screenshots": [*MINIWOB, "env.observe=screenshot"],
    "miniwob, clicker": [*MINIWOB, "agent.kind=clicker"],
    "miniwob, uitars": [*MINIWOB, "agent.kind=uitars"],
    "osworld, plain": OSWORLD,
    "osworld, uitars": [*OSWORLD, "agent.kind=uitars"],
    "osworld, upstream rules": [*OSWORLD, "agent.kind=uitars", "osworld.upstream_rules=true"],
    "own environment": GAME,
    "own environment, options": [*GAME, "env.options.level=3"],
    "own environment, own agent": [*GAME, "agent.kind=released_plugins:Typist"],
    "function": FUNCTION,
    "function, reward": [*FUNCTION, "agent.reward=released_plugins:reward"],
    "function, generator": [FUNCTION[0], "tasks.generator=released_plugins:rows"],
    "function, held out": [*FUNCTION, "eval.held_out=0.4"],
    "command": ["agent.kind=command", 'agent.command=["sh", "agent.py"]', FUNCTION[1]],
    "calculator": [
        "agent.kind=dart.calculator:agent",
        "agent.reward=dart.calculator:reward",
        "tasks.generator=dart.calculator:questions",
    ],
    "training": [*GAME, "train.weights=full", "eval.every=3"],
    "every agent setting": [*GAME, *AGENT_SETTINGS],
    "every other setting": [
        *GAME,
        "policy.max_pixels=200000",
        "policy.processor.do_resize=false",
        "policy.max_tokens=9",
        "rollout.max_steps=5",
        "eval.episodes=7",
        "eval.repeats=2",
        "eval.temperature=0",
    ],
}
POOLS = {
    "plain": [],
    "clicker": ["agent.kind=clicker"],
    "uitars": ["agent.kind=uitars"],
    "uitars, fewer pixels": ["agent.kind=uitars", "policy.max_pixels=200000"],
    "own agent": ["agent.kind=released_plugins:Typist"],
    "every setting": [*AGENT_SETTINGS, "policy.processor.do_resize=false"],
}
PLANS = {
    "own environment": [*GAME, "tasks.names=one,two,three,four", "eval.held_out=0.5"],
    "other seeds": [
        *GAME,
        "tasks.names=one,two,three,four",
        "eval.held_out=0.5",
        "eval.split_seed=3",
        "run.seed=5",
    ],
    "rows of a table": [*FUNCTION, "eval.held_out=0.4"],
}
_SHORT = ["rollout.group_size=2", "rollout.max_steps=2"]


def exam(folder, settings):
    config = dart.load_config(write_project(folder), settings)
    tasks = [_without_folder(task, folder) for task in internals.evaluation_tasks(config)]
    return internals.evaluation_fingerprint(config, tasks)


def _without_folder(task, folder):
    """A MiniWoB++ task holds its page's address, which differs from one test to the next."""
    text = json.dumps(task.data).replace(folder.resolve().as_uri(), "file:///project")
    return replace(task, data=json.loads(text))


def pool_keys(folder, server, settings):
    """Of one imported trajectory of DART-GUI's. The caller puts a fake learner in place."""
    config_file = write_project(folder)
    (folder / "screen.png").write_bytes(png())
    _write_trajectory(folder / "recorded" / "one_trace")
    pool = ["train.weights=lora", "data.pool=true", "data.pool_from=recorded", "eval.episodes=0"]
    overrides = [*GAME, *_SHORT, *pool, *settings, f"policy.urls={server.url}"]
    dart.run(dart.load_config(config_file, overrides))
    return [key for (key,) in select(folder / "run", "SELECT id FROM dart_pool")]


def _write_trajectory(folder):
    messages = [
        {"role": "user", "content": [{"type": "image_url", "image_url": "image_0000.png"}]},
        {"role": "assistant", "content": "type a"},
    ]
    folder.mkdir(parents=True)
    (folder / "image_0000.png").write_bytes(png())
    (folder / "final_messages.json").write_text(json.dumps(messages))
    (folder / "task_config.json").write_text('{"id": "one", "instruction": "Type a."}')
    (folder / "reward.txt").write_text("1")


def plan(folder, server, settings):
    """What `dart run` and `dart eval` play: groups as `id task seed size`, and sampling seeds."""
    config_file = write_project(folder)
    server.reply = call_a_tool
    sizes = ["rollout.passes=2", "eval.episodes=3"]
    flags = as_flags([*settings, *_SHORT, *sizes, f"policy.urls={server.url}"])
    assert internals.command_line("run", config_file, *flags) == 0
    assert internals.command_line("eval", config_file, *flags) == 0
    [evaluation] = (folder / "run" / "evaluations").iterdir()
    return {
        "training groups": _groups(folder / "run"),
        "evaluation groups": _groups(evaluation),
        "evaluation folder": evaluation.name,
        "sampling seeds": sorted(request["seed"] for request in server.requests),
    }


def _groups(run):
    rows = select(run, "SELECT id, task_id, seed, size FROM dart_groups ORDER BY id")
    return [" ".join(map(str, row)) for row in rows]


def checkpoint_evaluation_folder(folder, server):
    """The name of the folder in which `dart eval` scores version 3 of the trained run."""
    flags = as_flags(["policy.model=fake-model", f"policy.urls={server.url}"])
    assert internals.command_line("eval", folder / "config.toml", "--checkpoint=3", *flags) == 0
    [evaluation] = (folder / "run" / "evaluations").iterdir()
    return evaluation.name
