"""Writes tests/release/data, which records what release 0.1.0 (commit 97aab66) does.

Run it only in a checkout of the commit that added it, which has that release's `dart`. If a test
there fails later, the code is wrong, not the data.

Usage: python scripts/write_release_data.py PART...
Parts, in the order in which they depend on each other: run surface outputs fingerprints numerics
"""

import json
import random
import shutil
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import anyio

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from release import fingerprints, internals, outputs, projects, stored, surface  # noqa: E402

import dart  # noqa: E402
from dart.records import Message  # noqa: E402
from dart.testing import FakeLearner, FakeVllm  # noqa: E402

TRAINING = """\
run.dir = "run"
tasks.names = ["one", "two"]
env.kind = "released_plugins:Game"
policy.model = "./model"
policy.device = "cpu"
policy.max_tokens = 1
rollout.group_size = 6
rollout.max_steps = 1
rollout.passes = 40
train.device = "cpu"
train.lora_rank = 2
train.learning_rate = 0.005
train.groups_per_update = 2
train.max_staleness = 0
train.max_updates = 4
train.keep_checkpoints = 2
data.pool = true
data.pool_from = ["earlier"]
eval.episodes = 8
eval.every = 2
"""


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder, projects.forgetting_plugins():
        yield Path(folder).resolve()


def write(name, data, depth):
    (stored.DATA / f"{name}.json").write_text(to_json(data, depth) + "\n")


def to_json(value, depth, indent=""):
    """The first `depth` levels have a line for each item."""
    if depth == 0 or not value or not isinstance(value, dict | list):
        return json.dumps(value)
    inner = indent + " "
    if isinstance(value, list):
        lines = [inner + to_json(item, depth - 1, inner) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    lines = [f"{inner}{json.dumps(key)}: {to_json(value[key], depth - 1, inner)}" for key in value]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def write_run():
    with scratch() as project:
        with FakeVllm() as server:
            settings = [*projects.GAME, f"policy.urls={server.url}", "rollout.group_size=4"]
            config_file = projects.write_project(project)
            dart.run(dart.load_config(config_file, [*settings, "run.dir=earlier"]))
        internals.write_tiny_model("llama", project / "model")
        config_file.write_text(TRAINING)
        anyio.run(train_to_version_3, dart.load_config(config_file))
        for run in ("run", "earlier"):
            shutil.rmtree(project / run / "logs")
        hide_paths(project)
        with tarfile.open(stored.TRAINED_RUN, "w:xz") as archive:
            for part in ("config.toml", "released_plugins.py", "model", "earlier", "run"):
                archive.add(project / part, part, filter=anonymous)


async def train_to_version_3(config):
    async with dart.open_run(config) as run:
        async for event in run:
            if event.kind == "published" and event.data["version"] == 3:
                return


def hide_paths(project):
    """A stand-in is as long as the real name, so databases and pickles stay whole."""
    places = {bytes(project): b"/project", bytes(Path.home() / ".cache"): b"/cache"}
    for file in filter(Path.is_file, project.rglob("*")):
        for real, name in places.items():
            file.write_bytes(file.read_bytes().replace(real, name.ljust(len(real), b"_")))


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_surface():
    described = {
        "names": surface.describe_names(),
        "config": surface.describe_config(),
        "commands": surface.describe_commands(),
    }
    write("surface", described, depth=2)


def write_outputs():
    described = {}
    for source, read in outputs.SOURCES.items():
        with scratch() as folder:
            described[source] = {command: leaves(found) for command, found in read(folder).items()}
    write("outputs", described, depth=3)


def leaves(fields):
    """Without the paths that a longer one implies."""

    def is_implied(path):
        return any(other.startswith((f"{path}.", f"{path}[", f"{path}:")) for other in fields)

    return sorted(path for path in fields if path and not is_implied(path))


def write_fingerprints():
    found = {"exams": {}, "pool keys": {}, "plans": {}}
    for case, settings in fingerprints.EVALUATIONS.items():
        with scratch() as folder:
            found["exams"][case] = fingerprints.exam(folder, settings)
    for case, settings in fingerprints.POOLS.items():
        with scratch() as folder, FakeVllm() as server, FakeLearner():
            found["pool keys"][case] = fingerprints.pool_keys(folder, server, settings)
    for case, settings in fingerprints.PLANS.items():
        with scratch() as folder, FakeVllm() as server:
            found["plans"][case] = fingerprints.plan(folder, server, settings)
    with scratch() as folder, FakeVllm() as server:
        project = stored.unpack(stored.TRAINED_RUN, folder)
        found["folder of version 3"] = fingerprints.checkpoint_evaluation_folder(project, server)
    write("fingerprints", found, depth=4)


def write_numerics():
    from release import numerics

    with scratch() as home:
        models = {name: numerics.write_model(name, home / name) for name in ("llama", "qwen")}
        batches = {name: make_batch(name, model, home) for name, model in models.items()}
        write("batches", batches, depth=4)
        results = {}
        parameters = {}
        for case, settings in numerics.CASES.items():
            updates = numerics.train(case, models[case.split()[0]], home / case)
            results[case] = {"update 1": rounded(updates[0]), "update 2": rounded(updates[1])}
            if not settings:
                state = stored.checkpoint_state(home / case / "v2")
                parameters[case] = sorted({key.rpartition("/")[0] for key in state})
    write("numerics", results, depth=4)
    write("checkpoint-parameters", parameters, depth=2)


def rounded(update):
    return json.loads(json.dumps(update), parse_float=lambda text: float(f"{float(text):.7g}"))


def make_batch(family, model, folder):
    """Episodes of several turns that share their start. One has no advantage, one is pooled."""
    from release import numerics

    config = numerics.configure(folder, model, [])
    learner = internals.Learner(config)
    rng = random.Random(0)

    def words():
        return " ".join(rng.choices(["red", "teal", "click", "Send"], k=rng.randint(1, 3)))

    def play(group, turns, is_pooled):
        prompt = [Message("system", ("Task click Send",))]
        shown = []
        steps = []
        for turn in range(turns):
            parts = [words() if turn else "Task red"]
            if family == "qwen":
                shown.append(rng.randrange(2, 8) if turn else group)
                parts.insert(0, internals.save_image(config, numerics.screenshot(shown[-1])))
            prompt.append(Message("user", tuple(parts)))
            reply = words()
            sample = learner.sample_of(prompt, reply)
            # Far enough from the learner's for the importance weights and the clips to matter.
            sampled = [round(value + rng.gauss(0, 0.3), 4) for value in sample.logprobs]
            step = {"prompt": list(sample.prompt), "reply": sample.reply}
            step["screenshots"] = list(shown)
            step["logprobs"] = [] if is_pooled else sampled
            step["version"] = None if is_pooled else 0
            steps.append(step)
            prompt.append(Message("assistant", (reply,)))
        return steps

    episodes = {
        "won": (0, 1.0, 3),
        "average": (0, 0.5, 2),
        "lost": (0, 0.0, 4),
        "short": (1, 0.0, 1),
        "long": (1, 0.02, 3),
        "pool-1": (1, 1.0, 2),
        "slightly better": (2, 0.011, 1),  # so close that the advantage's epsilon shows
        "slightly worse": (2, 0.01, 2),
    }
    return {
        name: {"group": group, "reward": reward, "steps": play(group, turns, name == "pool-1")}
        for name, (group, reward, turns) in episodes.items()
    }


PARTS = {
    "run": write_run,
    "surface": write_surface,
    "outputs": write_outputs,
    "fingerprints": write_fingerprints,
    "numerics": write_numerics,
}

if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[1:]) <= PARTS.keys():
        sys.exit(__doc__)
    for part in sys.argv[1:]:
        PARTS[part]()
