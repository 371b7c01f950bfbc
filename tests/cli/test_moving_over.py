"""`doctor`, `init --from` and `export --format dart-gui`."""

import json
import re
import shlex

import pytest
from support.osworld import INFEASIBLE, TOKEN, fake_grader, replying, write_osworld
from support.runs import ROOT, run_dart, start_dart, status
from support.waiting import free_port

import dart
from dart.config import DataConfig, unread_settings

UPSTREAM = """
task: {task_file: examples/train.json, osworld_root: examples/all, resume: false}
storage: {root: results/pass1}
model:
  ckpt_path: ByteDance-Seed/UI-TARS-1.5-7B
  replicas: 2
  base_port: 8000
  vllm_params: {gpu_memory_utilization: 0.9, enforce_eager: store_true, api_key: hunter22}
coordinator: {max_concurrent_envs: 20, max_task_queue_size: 100, rollout_n: 8}
runner:
  max_steps: 15
  rollout_n: ${coordinator.rollout_n}
  write_to_mysql: true
  model_pool: {temperature: 0.7, frequency_penalty: 1, seed: 1, max_tokens: "${runner.max_steps}"}
mysql: {host: 0.0.0.0, port: 3306, username: me, password: hunter22, database: dart_database}
"""


@pytest.mark.slow
def test_an_upstream_config_is_converted(tmp_path):
    (tmp_path / "config.yaml").write_text(UPSTREAM.replace("\n", "\r\n"), "utf-8-sig")
    (tmp_path / ".env").write_text(
        "OSWORLD_BASE_URL=http://a:1, b:2\nOSWORLD_TOKEN=t\nDB_PASSWORD=p"
    )
    said = run_dart("init", "--from", "config.yaml", cwd=tmp_path).stdout
    config = dart.load_config(tmp_path / "config.toml")
    assert (config.env.urls, config.env.token) == (("http://a:1", "http://b:2"), "t")
    assert (config.policy.gpus, config.policy.temperature, config.policy.max_tokens) == (
        (0, 1),
        1,
        15,
    )
    assert config.policy.vllm_args == (
        *("--gpu-memory-utilization", "0.9", "--enforce-eager"),
        *("--max-model-len", "32768"),
    )
    assert (config.train.gpus, "Added [train]" in said) == ((0, 1), True)
    assert (config.rollout.passes, config.rollout.group_size, config.rollout.max_steps) == (
        100,
        8,
        15,
    )
    assert config.store.url == "mysql://me:p@127.0.0.1:3306/dart_database"
    assert config.tasks.file == tmp_path / "examples" / "train.json"
    for key in (
        "temperature",
        "frequency_penalty",
        "seed",
        "base_port",
        "runner.rollout_n",
        "password",
    ):
        assert re.search(f"^Dropped .*{key}", said, re.M)
    assert "hunter22" not in said + (tmp_path / "config.toml").read_text()


@pytest.mark.slow
def test_a_converted_config_trains_as_its_page_says(tmp_path, emulator, forked_torch):
    (tmp_path / "config.yaml").write_text(UPSTREAM)
    (tmp_path / "examples/all/os").mkdir(parents=True)
    (tmp_path / "examples/all/os/a.json").write_text(json.dumps(INFEASIBLE))
    (tmp_path / "examples/train.json").write_text('{"os": ["a"]}')
    address = emulator.url.removeprefix("http://")
    (tmp_path / ".env").write_text(f"OSWORLD_BASE_URL={address}\nOSWORLD_TOKEN={TOKEN}")
    run_dart("init", "--from", "config.yaml", cwd=tmp_path)
    page = (ROOT / "docs" / "osworld.md").read_text()
    command = re.search(r"dart (run config.toml --set.*?)```", page, re.S)[1]
    arguments = shlex.split(command.replace("\\\n", ""))
    prepared = run_dart("prepare", *arguments[1:], cwd=tmp_path)
    assert prepared.returncode == 0, prepared.stderr  # with no DB_PASSWORD
    text = (tmp_path / "config.toml").read_text()
    (tmp_path / "config.toml").write_text(text.partition("[store]")[0])
    result = run_dart(*arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert status(tmp_path / "runs" / "rehearsal")["policy_version"] == 1


@pytest.mark.slow
def test_dynamic_rollouts_and_the_image_size_carry_over(tmp_path):
    text = UPSTREAM.replace("rollout_n: 8", "rollout_n: 8, dynamic_rollout: true")
    text = text.replace("resume: false", "success_rate_threshold: 0.7, min_rollout_n: 1")
    text = text.replace("api_key: hunter22", "mm_processor_kwargs: {max_pixels: 1003520}")
    (tmp_path / "config.yaml").write_text(text)
    (tmp_path / ".env").write_text("OSWORLD_BASE_URL=http://a:1\nOSWORLD_TOKEN=t\nDB_PASSWORD=p")
    run_dart("init", "--from", "config.yaml", cwd=tmp_path)
    config = dart.load_config(tmp_path / "config.toml")
    assert config.data == DataConfig(dynamic_rollouts=True, easy_above=0.7, min_group_size=2)
    assert config.policy.max_pixels == 1003520
    assert unread_settings(config) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "complaint"), [("a: [\nb: }", "c.yaml:2:"), ("- 1", "no task.task_file")]
)
def test_a_bad_upstream_config_writes_nothing(tmp_path, text, complaint):
    (tmp_path / "c.yaml").write_text(text)
    result = run_dart("init", "--from", "c.yaml", cwd=tmp_path)
    assert (result.returncode, complaint in result.stderr) == (2, True)
    assert not (tmp_path / "config.toml").exists()


@pytest.mark.slow
def test_trajectory_folders(tmp_path, emulator, vllm):
    vllm.reply = replying("click(start_box='(1,2)')", "wait()", "call_user()")
    config = write_osworld(tmp_path, emulator, vllm, {"a_b": INFEASIBLE | {"hint": "kept"}})
    dart.run(dart.load_config(config, ["agent.max_images=1"]))
    for _ in range(2):
        run_dart("export", "run", "--format", "dart-gui", "--out", "out", cwd=tmp_path)
    folder, _ = (tmp_path / "out").iterdir()
    assert re.fullmatch(r"a-b_trace-[0-9a-f]{12}-\d{10}", folder.name)
    messages = json.loads((folder / "final_messages.json").read_text())
    assert [message["role"] for message in messages] == ["system", *["user", "assistant"] * 3]
    assert "<|box_start|>(1,2)<|box_end|>" in messages[2]["content"][0]["text"]
    images = [message["content"][-1]["image_url"] for message in messages[1::2]]
    assert images == sorted(path.name for path in folder.glob("*.png"))
    task = json.loads((folder / "task_config.json").read_text())
    assert (task["hint"], task["raw"]) == ("kept", {"task_type": "os", "task_id": "a_b"})
    assert (
        (folder / "reward.txt").read_text() == (folder / "reward_from_env.txt").read_text() == "1.0"
    )


def test_upstreams_tables_are_untouched(tmp_path, emulator, vllm, mysql):
    name = (url := mysql.new_url()).rpartition("/")[2]
    for table in ("rollout_run", "checkpoint", "alembic_version"):
        mysql.execute(f"CREATE TABLE {name}.{table} AS SELECT 7 AS id")
    config = write_osworld(tmp_path, emulator, vllm, text=f'store.url = "{url}"')
    assert dart.run(dart.load_config(config)).by_tag["infeasible"].n == 2
    others = [t for (t,) in mysql.execute(f"SHOW TABLES FROM {name}") if not t.startswith("dart_")]
    assert [mysql.execute(f"SELECT * FROM {name}.{table}") for table in others] == [((7,),)] * 3


@pytest.mark.slow
def test_the_doctor_has_a_line_for_each_part(tmp_path, emulator, vllm):
    config = write_osworld(
        tmp_path, emulator, vllm, {"a": {"instruction": "", "evaluator": {"func": "f"}}}
    )
    result = run_dart("doctor", config, cwd=tmp_path)
    assert (result.returncode, result.stdout.count("FAIL")) == (1, 1)
    assert "FAIL grader    desktop-env==1.0.2 is not installed. Run: dart prepare" in result.stdout
    python = f"--set=osworld.python={fake_grader(tmp_path)}"
    assert run_dart("prepare", config, python, cwd=tmp_path).returncode == 0
    result = run_dart("doctor", config, python, cwd=tmp_path)
    parts = ["config", "tasks", "emulator", "model", "database", "GPUs", "disk", "VM", "grader"]
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [["ok", p] for p in parts]
    assert (result.returncode, emulator.starts, emulator.vms) == (0, 2, {})


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "doctor"])
@pytest.mark.parametrize(
    ("override", "code", "cause", "fix"),
    [
        ("env.urls=[]", 2, "env.urls is missing", "OSWORLD_BASE_URL"),
        (
            "env.urls=http://127.0.0.1:{closed}",
            1,
            "cannot connect to the emulator",
            "correct env.urls",
        ),
        (
            "policy.urls=http://127.0.0.1:{closed}",
            1,
            "cannot connect to the model",
            "correct policy.urls",
        ),
        ("env.token=wrong-one", 1, "does not know the token", "Correct env.token"),
        ("policy.model=nope", 1, "`nope` does not exist", "Check policy.model"),
        ("store.url={database}", 1, "Access denied", "Check the user and password"),
    ],
)
def test_one_message_with_cause_and_fix(
    tmp_path, emulator, vllm, request, command, override, code, cause, fix
):
    database = "{database}" in override and request.getfixturevalue("mysql").new_url().replace(
        "p%40", "x"
    )
    setting = override.format(closed=free_port(), database=database)
    result = run_dart(
        command, write_osworld(tmp_path, emulator, vllm), f"--set={setting}", cwd=tmp_path
    )
    failures = [line for line in result.stdout.splitlines() if line.startswith("FAIL")]
    [message] = failures + result.stderr.splitlines()
    assert (result.returncode, cause in message, fix in message) == (code, True, True)
    assert not re.search(f"{TOKEN}|wrong-one|someone-else|xss", result.stdout + result.stderr)
    assert command == "doctor" or emulator.starts == 0


@pytest.mark.slow
def test_the_shipped_emulator(tmp_path, emulator, vllm):
    with start_dart("emulate", "--port=0", "--boot-seconds=0", cwd=tmp_path) as process:
        url = re.search(r"http://127.0.0.1:\d+", process.stdout.readline())[0]
        config = write_osworld(tmp_path, emulator, vllm)
        summary = dart.run(dart.load_config(config, [f"env.urls={url}", "env.token=rehearsal"]))
    assert (summary.episodes.scored, emulator.starts) == (2, 0)
