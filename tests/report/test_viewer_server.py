"""What the viewer serves and refuses, and the figures that it works out."""

import http.client
import json
import os
import shutil
import socket
import sqlite3
import tarfile
from contextlib import closing
from http import HTTPStatus
from types import SimpleNamespace

import anyio
import pytest
from support.mysql import PASSWORD
from support.runs import ROOT, game_config, png, run_dart
from support.viewing import viewing, write_desktop_run
from support.waiting import wait_for

import dart
from dart._support.images import plain_png
from dart.actors import Fault, describe
from dart.records import Counts, Summary
from dart.report.viewer._bottleneck import bottleneck_page
from dart.report.viewer._causes import cause_of
from dart.report.viewer._curves import Curves
from dart.report.viewer._events import Events, Logged, Start
from dart.report.viewer._snapshot import SnapshotCache
from dart.report.viewer._source import Contents
from dart.report.viewer._stretches import stops_of
from dart.report.viewer._time_spent import sample, time_spent
from dart.store import Attempt, RunFolder
from dart.store._listing import StepTimes

SECRET = b"not of this run"


def get(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    try:
        connection.request(method, path, headers=headers)  # the path goes as it is
        return (response := connection.getresponse()).status, response.read()
    finally:
        connection.close()


def data(url, view):
    return json.loads(get(url, f"/api/{view}")[1])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_desktop_run(tmp_path_factory.mktemp("desktop"))


@pytest.fixture(scope="module")
def url(run):
    with viewing(run) as url:
        yield url


@pytest.mark.slow
def test_only_its_own_host_is_answered_and_only_for_reading(url):
    for host in ("localhost:9000", "127.0.0.1", "[::1]:80"):
        assert get(url, "/api/overview", Host=host)[0] == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1:80@other.test", ""):
        assert [get(url, path, Host=host)[0] for path in ("/", "/api/overview")] == [403, 403]
    assert [get(url, "/api/overview", method)[0] for method in ("POST", "DELETE")] == [405, 405]


@pytest.mark.slow
def test_no_route_reads_outside_the_run(url, run):
    (outside := run.parent / "outside.png").write_bytes(SECRET)
    (link := RunFolder(run).image_path("0" * 64)).parent.mkdir(exist_ok=True)
    link.symlink_to(outside)
    ways = [
        "../../outside",
        "..%2f..%2foutside",
        str(outside),
        "../run.json",
        "0" * 64,
        "../_routes.py",
    ]
    for route in ("", "/image", "/assets", "/episode/x", "/api", "/api/episode"):
        for way in ways:
            assert get(url, f"{route}/{way}")[0] == 404


@pytest.mark.slow
def test_a_bad_number_in_an_address_is_explained(url):
    for view in ("timeline?span=nan", "timeline?end=-1", "tasks?page=x", "episodes?page=1e999"):
        assert "no fitting number" in data(url, view)["error"]
    assert data(url, "episodes?page=99")["page"]["page"] == 1


@pytest.mark.slow
def test_it_changes_no_file(run, tmp_path):
    def files():
        return {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}

    copy = shutil.copytree(run, tmp_path / "copy")
    before = files()
    with viewing(copy) as url:
        id = data(url, "episodes")["page"]["rows"][0]["id"]
        for view in ("overview", "timeline", "tasks", "faults", f"episode/{id}"):
            assert data(url, view)["page"]
        assert data(url, f"episode/{id}/step/1")["prompt_token_ids"] == [1, 2, 3]
    assert files() == before


@pytest.mark.slow
def test_a_resumed_run_is_read_on_in_either_store(tmp_path, vllm, store_setting, monkeypatch):
    monkeypatch.setenv("DART_STORE_PASSWORD", PASSWORD)
    dart.run(game_config(tmp_path, vllm, *store_setting))
    with viewing(tmp_path / "run") as url:
        assert data(url, "episodes")["page"]["total"] == 8
        dart.run(game_config(tmp_path, vllm, *store_setting, "rollout.passes=2"))
        wait_for(lambda: data(url, "episodes")["page"]["total"] == 16)
        lanes = data(url, "timeline")["page"]["lanes"]
    assert len({span[4] for lane in lanes if "slot" in lane for span in lane["spans"]}) == 16


@pytest.mark.slow
def test_a_stored_run_with_pruned_and_stepless_episodes(tmp_path):
    with tarfile.open(ROOT / "tests" / "fixtures" / "run-0002.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "run" / "dart.db")) as db, db:
        pruned = {id for [id] in db.execute("SELECT id FROM dart_episodes WHERE pruned AND length")}
        stepless = "oldest_version = NULL, length = 0 WHERE oldest_version = 4"
        db.execute(f"UPDATE dart_episodes SET {stepless}")
    with viewing(tmp_path / "run") as url:
        lanes = data(url, "timeline?span=3600")["page"]["lanes"]
        rows = data(url, "tasks?split=eval")["page"]["rows"]
    spans = [span for lane in lanes for span in lane["spans"]]
    assert {span[4] for span in spans if span[0] == "pruned"} == pruned != set()
    assert [[*row["cells"]] for row in rows] == [["0", "4"]] * 2


@pytest.mark.slow
def test_the_instruction_of_a_task_that_varies_is_marked_as_an_example(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    with closing(sqlite3.connect(copy / "dart.db")) as db, db:
        db.execute("UPDATE dart_episodes SET instruction = 'B' WHERE task_id = 'one' AND member")
    with viewing(copy) as url:
        rows = data(url, "tasks")["page"]["rows"]
    assert [row["instruction"] for row in rows] == ["Type a.", "e.g. Type a."]


@pytest.mark.slow
def test_one_odd_trajectory_hides_no_other(tmp_path):
    said = [{"role": "user", "content": [{"image_url": "0.png"}]}]
    said.append({"role": "assistant", "content": "Action: wait()"})
    (damaged := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    (damaged / "final_messages.json").write_text("")
    rewards = {"unscored": None, "narrow": "1"}
    index = [{"id": id, "task_id": id, "instruction": "", "reward": rewards[id]} for id in rewards]
    (tmp_path / "trajectories.json").write_text(json.dumps(index))
    (tmp_path / "narrow.json").write_text(json.dumps(said))
    (tmp_path / "narrow").mkdir()
    (tmp_path / "narrow" / "0.png").write_bytes(plain_png(900, 1))
    with viewing(tmp_path) as url:
        listed = data(url, "episodes")
        [step] = data(url, f"episode/{listed['page']['rows'][0]['id']}")["page"]["episode"]["steps"]
    assert step["screenshot"]["width"] == 900
    first, second = listed["run"]["notes"]
    assert ("'unscored' has no" in first, "caf?/task_config.json" in second) == (True, True)


@pytest.mark.slow
def test_trajectories_with_errors_damage_and_links(tmp_path):
    (tmp_path / "outside.png").write_bytes(png())
    said = [{"role": "user", "content": [{"image_url": "image_0.png"}]}]
    said.append({"role": "assistant", "content": "Action: wait()"})
    for name, reward in {"won": "1.0", "error": "-1", "damaged": "?"}.items():
        (folder := tmp_path / "results" / name).mkdir(parents=True)
        (folder / "task_config.json").write_text(json.dumps({"id": name, "instruction": "Wait."}))
        (folder / "final_messages.json").write_text(json.dumps(said))
        (folder / "reward.txt").write_text(reward)
        (folder / "image_0.png").symlink_to(tmp_path / "outside.png")
    with viewing(tmp_path / "results") as url:
        overview = data(url, "overview")
        [won] = data(url, "episodes?result=success")["page"]["rows"]
        [step] = data(url, f"episode/{won['id']}")["page"]["episode"]["steps"]
    summary, [note] = overview["page"]["summary"], overview["run"]["notes"]
    assert (summary["success_rate"], summary["episodes"]["fault"]) == (1, 1)
    assert "damaged/reward.txt: holds no number" in note
    assert step["screenshot"]["sha256"] == ""


@pytest.mark.slow
def test_bad_arguments_for_several_runs_are_refused(run, tmp_path):
    for number in range(25):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "run.json").write_text("")
    refusals = {
        "shows at most 24": [tmp_path],
        "missing: holds no run": [run, tmp_path / "missing"],
        "only for DART-GUI's trajectories": [run, "--max-pixels", 10**6],
    }
    for words, arguments in refusals.items():
        result = run_dart("view", *arguments, "--port", 0, cwd=tmp_path)
        assert (result.returncode, words in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_folder_without_a_run_or_a_taken_port_exits_with_2(run, tmp_path):
    result = run_dart("view", tmp_path, "--port", 0, cwd=tmp_path)
    assert (result.returncode, "holds no run or trajectory" in result.stderr) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_dart("view", run, "--port", taken.getsockname()[1], cwd=tmp_path)
    assert (result.returncode, "Choose another --port" in result.stderr) == (2, True)


def attempt(start, end, outcome="scored"):
    reward = 1 if outcome == "scored" else None
    return Attempt(str(start), "t", str(start), 0, "train", outcome, reward, 0, 1, start, end)


def contents_of(*attempts, **facts):
    summary = Summary(state="running", model="", episodes=Counts(1))
    return Contents(summary, attempts, {}, 0, **facts)


def shares_of(contents):
    return time_spent(contents, stops_of(contents), [], {}).shares


def test_a_running_episode_is_not_idle_time():
    shares = shares_of(contents_of(attempt(10, 20), attempt(10, 30), attempt(20, None, "running")))
    assert (shares["running"], shares["idle"]) == (0.25, 0)


def test_a_stall_is_idle_time_and_a_stop_is_not():
    attempts = attempt(10, 20), attempt(1000, 1010), attempt(1030, 1040)
    contents = contents_of(*attempts, log=Logged(starts=[Start(5), Start(990)]))
    assert (stops_of(contents).total, shares_of(contents)["idle"]) == (980, 0.5)


def test_a_curve_by_time_leaves_out_the_stops():
    attempts = [attempt(at + n, at + n + 1) for at in (0, 5000) for n in range(6)]
    contents = contents_of(*attempts, log=Logged(starts=[Start(0), Start(4000)]))
    points = Curves(contents, stops_of(contents)).training()
    assert [(point["episodes"], point["seconds"]) for point in points] == [(3, 3.5), (9, 9.5)]


def test_the_phases_come_from_episodes_that_still_have_steps():
    contents = contents_of(*(attempt(n, n + 1) for n in range(5000)), unpruned={"4998", "4999"})
    assert [one.id for one in sample(contents)] == ["4998", "4999"]


@pytest.mark.parametrize(("groups", "sizes"), [(0, []), (2, [2]), (7, [7]), (13, [6, 7])])
def test_a_point_of_the_curve_pools_at_least_six_groups(groups, sizes):
    contents = contents_of(*(attempt(n, n + 1) for n in range(groups)))
    assert [point["n"] for point in Curves(contents, stops_of(contents)).training()] == sizes


@pytest.mark.parametrize(
    "said",
    [
        "127.0.0.1:8000 answered {} for VM a1f",
        "the VM at http://h:1 answered /screenshot with {}: no",
        "Error code: {} - oh",
        "HTTP Error {}: no",
        "HTTP/1.1 {}",
        "server responded with {}",
        "GET /x returned {}",
        "failed with status_code={}",
        "Server error '{0} {1}' for url",
        "{0} Server Error: {1} for url",
    ],
)
def test_an_http_status_tells_causes_apart(said):
    one, other = (Fault(said.format(code, HTTPStatus(code).phrase)) for code in (500, 503))
    assert cause_of(describe(one)) != cause_of(describe(other))


@pytest.mark.parametrize(
    "said",
    [
        "no element at ({}, 20)",
        "line {}, in step",
        "only {} bytes of the screenshot came",
        "the server answered 503 after {} ms",
        "the agent answered {} of the questions",
        "exited with code {}",
        "the query returned {} rows",
    ],
)
def test_another_number_of_that_size_does_not(said):
    assert len({cause_of(describe(Fault(said.format(n)))) for n in (7, 404, 500, 512)}) == 1


def test_modules_with_a_digit_in_their_names_are_causes_of_their_own():
    missing = (Fault(f"No module named '{name}'") for name in ("cv2", "boto3"))
    assert len({cause_of(describe(fault)) for fault in missing}) == 2


def test_outages_end_apart_and_a_killed_runs_lasts_to_its_last_line(tmp_path):
    def down(part):
        return {"event": "outage", "error": describe(Fault("down", boundary=part))}

    lines = [down("judge"), down("store"), down("store")]
    lines += [{"event": "recovered", "boundary": "judge"}, {"event": "still_down"}]
    events = Events()

    def spans_after(lines, live):
        with (log := tmp_path / "log").open("a") as file:
            for second, line in lines:
                stamp = {"timestamp": f"1970-01-01T00:00:{second:02}Z"}
                print(json.dumps(line | stamp, separators=(",", ":")), file=file)
        events.follow(log)
        return [(one.started_at, one.ended_at) for one in events.logged(live=live).outages]

    assert spans_after(enumerate(lines, 1), live=True) == [(1, 4), (2, None)]
    assert spans_after([], live=False) == [(1, 4), (2, 5)]
    assert spans_after([(50, {"event": "tree"})], live=True) == [(1, 4), (2, 5)]


@pytest.mark.parametrize(
    ("under_way", "updating_since", "sentence"),
    [
        ([], 21, "The learner is the bottleneck: it trains 88% of the time"),
        ([attempt(20, None, "running")], 0, "lies in episodes that have not ended"),
        ([], 0, "no episode or update ran for 89% of the time"),
    ],
)
def test_a_live_runs_banner_counts_what_is_under_way(under_way, updating_since, sentence):
    log = Logged(starts=[Start(0, updating_since=updating_since)])
    contents = contents_of(first := attempt(10, 20), *under_way, log=log)
    contents.now = 100
    times = {first.id: ({"opened": 10}, [StepTimes(10, 20, 10)])}
    spent = time_spent(contents, stops_of(contents), [first], times)
    assert sentence in bottleneck_page(contents, spent)["sentence"]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_figures_say_so_while_a_store_hangs(monkeypatch, anyio_backend):
    monkeypatch.setattr("dart.report.viewer._snapshot._SLOW_SECONDS", 0)
    hung = SimpleNamespace(may_have_changed=lambda: True, read=anyio.sleep_forever)
    cache = SnapshotCache(hung, first := SimpleNamespace(contents=contents_of()))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cache.keep_fresh)
        await anyio.wait_all_tasks_blocked()
        assert (cache.problem(), await cache.current()) == ("", first)
        assert cache.problem() == "These figures are not current. The store is slow to answer."
        tasks.cancel_scope.cancel()


def test_the_tree_shows_restarts_and_what_is_still_starting(tmp_path):
    parts = ["policy", "learning", "learning/learner", "learning/sifter", "last"]
    lines = [{"event": "tree", "parts": parts}, {"event": "started", "child": "gpu0"}]
    lines += [{"event": "started", "child": "policy"}]
    lines += [{"event": "restarting", "child": "gpu0", "error": describe(Fault("died"))}]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (log := tmp_path / "log").write_text(text + '{"event":"started","chi')
    (events := Events()).follow(log)
    assert [(part.path, part.state, part.restarts) for part in events.logged(live=True).parts] == [
        ("policy", "running", 0),
        ("policy/gpu0", "restarting", 1),
        ("learning", "starting", 0),
        ("learning/learner", "starting", 0),
        ("learning/sifter", "waiting", 0),
        ("last", "waiting", 0),
    ]
