"""The fast tier's choice of tests and its traps, tried on a small suite with this conftest."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support.runs import ROOT

SUITE = """
import contextlib, subprocess
import httpx, pytest
from dart.envs._browser.find import browser_on_path
from support.mysql import find_server

def test_plain(vllm):
    assert httpx.get(vllm.url + "/version").status_code == 200

@pytest.mark.anyio
async def test_loops(): ...

def test_stores(store_setting): ...

def test_server(mysql): ...

@pytest.mark.slow
def test_marked(): ...

def test_starts_a_browser():
    subprocess.run([browser_on_path()])

def test_starts_a_database():
    subprocess.run([find_server()])

def test_starts_a_desktop():
    subprocess.run(["Xvfb"])

def test_downloads(vllm, monkeypatch):
    monkeypatch.delenv("NO_PROXY")  # so this server counts as one on another machine
    httpx.get(vllm.url + "/version")
"""


@pytest.mark.slow
def test_it_selects_tests_and_fails_those_that_reach_further(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = slow")
    (tmp_path / "test_suite.py").write_text(SUITE)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--fast", "-rA"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    ran = set(re.findall(r"^PASSED \S+::test_(\S+)", result.stdout, re.M))
    trapped = set(re.findall(r"^ERROR \S+::test_(\S+)", result.stdout, re.M))
    assert trapped == {"starts_a_browser", "starts_a_database", "starts_a_desktop", "downloads"}
    assert ran - trapped == {"plain", "loops[uvloop]", "stores[sqlite]"}
