"""A teacher behind servers: what reaches the learner, refusals, outages and failing over."""

import base64
import json
from itertools import count

import anyio
import pytest
import structlog
from support.fake_env import Hooks
from support.runs import game_config, stored_summary
from support.vision import noise_png
from support.waiting import free_port, until

import dart
from dart._support.images import png_size
from dart.actors import Fault, RemoteError
from dart.app._checks import slow_checks
from dart.app._parts import load_parts
from dart.learn._requests import PolicyTokens
from dart.learn.teacher._scorer import Scorer
from dart.learn.teacher._servers import TeacherServers
from dart.records import Sample
from dart.store import RunFolder
from dart.testing import FakeVllm, completion, error

pytestmark = pytest.mark.anyio
KEY = "a-secret-of-the-teacher"
on_one_loop = pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": True})])


@pytest.fixture
def teacher():
    with FakeVllm(model="big") as server:
        yield server


@pytest.fixture
def configure(tmp_path, vllm, learner, teacher, monkeypatch):
    monkeypatch.setattr("dart.learn.teacher._outage._FIRST_DELAY", 0.01)
    monkeypatch.setattr("dart.learn.teacher._outage._MAX_DELAY", 0.05)
    monkeypatch.setattr("dart.learn.teacher._outage._QUIET_SECONDS", 0.05)
    defaults = ["train.groups_per_update=2", "rollout.passes=2", "eval.episodes=0"]
    defaults += ["teacher.model=big", f"teacher.urls={teacher.url}", f"teacher.api_key={KEY}"]
    return lambda *more, hooks=None: game_config(tmp_path, vllm, *defaults, *more, hooks=hooks)


def logged(config, event):
    lines = (config.run.dir / "logs/dart.jsonl").read_text().splitlines()
    return [line["message"] for line in map(json.loads, lines) if line["event"] == event]


def assert_all_taught(learner, groups=4):
    """The fake's replies are the tokens 7 and 8."""
    assert len(learner.groups) == groups
    for episode in (episode for group in learner.groups for episode in group):
        assert episode.teacher_scores == [[-0.7, -0.8]] * len(episode.samples)


def once_playing(action):
    async def on_open(task, seed):
        del hooks.on_open
        action()

    hooks = Hooks()
    hooks.on_open = on_open
    return hooks


@pytest.mark.slow
async def test_groups_of_equal_rewards_reach_the_learner_scored(configure, learner, vllm, teacher):
    vllm.reply = lambda request: completion("type b")
    await dart.arun(configure())
    assert_all_taught(learner)
    assert teacher.authorization == f"Bearer {KEY}"


@pytest.mark.slow
@on_one_loop
async def test_groups_are_scored_before_their_update_is_due(configure, learner, teacher):
    asked = []
    teacher.score = lambda tokens: asked.append(tokens) or [-1.0] * len(tokens)

    async def hold_the_second_group(task, seed):
        if len(hooks.opened) > 4:
            await until(lambda: asked.count([1, 2, 3, 7, 8]) >= 4)

    hooks = Hooks()
    hooks.on_open = hold_the_second_group
    summary = await dart.arun(configure("rollout.passes=1", hooks=hooks))
    assert (summary.policy_version, summary.episodes.fault) == (1, 0)


@pytest.mark.slow
@on_one_loop
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"prompt_ending": "other"}, "has another tokenizer than fake-model: it reads 'other'"),
        ({"outage": error(401, f"Wrong key {KEY}")}, r"Wrong key \*\*\*. Check teacher.api_key"),
        ({"score": lambda tokens: [4.0] * len(tokens)}, "returns logits"),
        ({"score": lambda tokens: [-9999] * len(tokens)}, "rules out every token"),
        ({"score": lambda tokens: (200, {"choices": [{}]})}, "0 prompt_logprobs for 4 tokens"),
        ({"_model": "small"}, "`big` does not exist"),
    ],
)
async def test_an_unfit_teacher_is_refused_before_any_episode(configure, teacher, change, said):
    vars(teacher).update(change)
    config = configure(hooks=(hooks := Hooks()))
    with pytest.raises(RemoteError, match=said):
        await dart.arun(config)
    assert not hooks.opened
    checks = slow_checks(load_parts(config)[0], structlog.get_logger())
    with pytest.raises(Fault, match=said):
        await next(check for check in checks if check.name == "teacher").run()


@pytest.mark.slow
async def test_an_outage_pauses_the_run_and_loses_nothing(configure, learner, teacher):
    hooks = once_playing(lambda: setattr(teacher, "outage", error(503, f"Busy, {KEY}")))
    config = configure(hooks=hooks)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(dart.arun, config)
        await until(lambda: hooks.opened and logged(config, "outage"))
        await anyio.sleep(0.2)
        assert not learner.groups
        teacher.outage = None
    assert_all_taught(learner)
    [line] = logged(config, "outage")
    assert f"Paused for up to 600 s. Refused: the teacher's server at {teacher.url}" in line
    assert logged(config, "recovered") == ["The teacher is back."]
    files = [path for path in config.run.dir.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in path.read_bytes() for path in files)


@pytest.mark.slow
@on_one_loop
async def test_a_lasting_outage_stops_the_run_which_then_resumes(configure, learner, teacher):
    hooks = once_playing(lambda: setattr(teacher, "outage", error(500, "The engine died")))
    with pytest.raises(RemoteError, match=r"the teacher stayed down for 0\.3 s") as stopped:
        await dart.arun(config := configure("run.outage_timeout=0.3", hooks=hooks))
    assert "The engine died" in stopped.value.error["cause"]["message"]
    assert not learner.groups
    assert set((await stored_summary(config)).groups) <= {"open", "complete", "ready"}
    teacher.outage = None
    assert (await dart.arun(configure())).groups == {"trained": 4}
    assert_all_taught(learner)


@pytest.mark.slow
@on_one_loop
@pytest.mark.parametrize("trouble", ["error", "silence", "garbage"])
async def test_another_server_takes_over(configure, learner, teacher, trouble):
    troubles = {
        "error": lambda tokens: error(500, "Broken"),
        "silence": lambda tokens: teacher.hang(),
        "garbage": lambda tokens: [float("nan")] * len(tokens),
    }
    hooks = once_playing(lambda: setattr(teacher, "score", troubles[trouble]))
    with FakeVllm(model="big") as spare:
        urls = json.dumps([teacher.url, f"http://127.0.0.1:{free_port()}", spare.url])
        config = configure(f"teacher.urls={urls}", "teacher.timeout=1", hooks=hooks)
        await dart.arun(config)
    assert_all_taught(learner)
    assert sum(teacher.url in line for line in logged(config, "teacher_lost")) == 1


@pytest.mark.slow
@on_one_loop
async def test_a_server_that_fails_now_and_then_still_scores_everything(
    configure, learner, teacher
):
    score, calls = teacher.score, count(1)
    teacher.score = lambda tokens: score(tokens) if next(calls) % 3 else error(500, "Oops")
    await dart.arun(configure())
    assert_all_taught(learner)


@on_one_loop
async def test_a_server_that_comes_back_with_another_tokenizer_is_not_used(configure, teacher):
    servers = open_servers(configure("run.outage_timeout=0.3"), PolicyTokens(100, ""))
    await servers.examine()
    score = teacher.score

    def restart(tokens):
        teacher.prompt_ending, teacher.score = "other", score
        raise ConnectionError

    teacher.score = restart
    with pytest.RaisesGroup(pytest.RaisesExc(check=lambda e: "tokenizer" in str(e.__cause__))):
        await servers.score([Sample([1], [2])])


@on_one_loop
async def test_steps_that_cannot_be_scored_are_set_aside(configure, teacher):
    too_long = error(400, "This model's maximum context length is 6 tokens.")
    teacher.score = lambda tokens: too_long if tokens.count(2) == 5 else [-1.0] * len(tokens)
    teacher.context = 8
    policy = PolicyTokens(100, "", image_token=50)
    scorer = Scorer(open_servers(configure(), policy).score, policy, max_length=9, place="")
    replies = [[2], [2] * 5, [3] * 7, [2] * 9, [50], [100]]
    assert await scorer.score([Sample([1], reply) for reply in replies]) == [
        [-1.0],
        "too_long_for_teacher",
        "too_long_for_teacher",
        "too_long",
        "image_token",
        "unknown_token",
    ]


def open_servers(config, policy, screen_size=None):
    return TeacherServers(config, policy, screen_size, structlog.get_logger())


def expand(tokens, urls):
    """An image is 51, then a 50 for each 100 pixels of its width."""
    widths = iter(png_size(base64.b64decode(url.partition(",")[2]))[0] for url in urls)
    parts = [[51, *[50] * (next(widths) // 100)] if token == 50 else [token] for token in tokens]
    return [token for part in parts for token in part]


@on_one_loop
async def test_images_are_sent_with_one_placeholder_each(configure, teacher):
    teacher.expand = expand
    config = configure()
    servers = open_servers(config, PolicyTokens(100, "", 50, 50, [51, 50, 50]), (200, 50))
    await servers.examine()
    folder = RunFolder(config.run.dir)
    wide, narrow = (folder.save_image(noise_png(0, (width, 50))) for width in (300, 100))
    prompt = [1, 51, 50, 50, 50, 2, 51, 50, 3]
    shown = [[wide, narrow], [narrow, wide], [wide]]
    scores = await servers.score([Sample(prompt, [7, 8], images=images) for images in shown])
    assert scores == [[-0.7, -0.8], "image_mismatch", "image_mismatch"]


@on_one_loop
async def test_a_server_that_misreads_screenshots_is_refused(configure, teacher):
    servers = open_servers(configure(), PolicyTokens(100, "", 50, 50, [51, 50]), (200, 50))
    teacher.expand = expand
    with pytest.raises(Fault, match=r"otherwise than fake-model: in 3 tokens, against 2"):
        await servers.examine()
    score = teacher.score
    teacher.score = lambda tokens: error(400, "Not multimodal") if 50 in tokens else score(tokens)
    with pytest.raises(Fault, match=r"does not take the run's images: .*Not multimodal"):
        await servers.examine()


def test_a_served_teachers_name_stays_a_name_although_a_folder_has_it(tmp_path):
    (tmp_path / "merged").mkdir()
    settings = ["train.kl=0", "teacher.model=merged"]
    served = game_config(tmp_path, None, *settings, "teacher.urls=http://127.0.0.1:1")
    assert served.teacher.model == "merged"
    assert game_config(tmp_path, None, *settings).teacher.model == str(tmp_path / "merged")
