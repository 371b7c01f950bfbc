"""Follows a page of the manual as a reader would: saves its files and runs its commands."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass

import httpx

from dart.cli import main
from support.runs import ROOT, start_dart

_FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.M | re.S)


@dataclass(frozen=True)
class Block:
    language: str
    title: str
    """The name of the file that the reader saves it as, if any."""
    text: str


class Page:
    def __init__(self, name):
        self.text = (ROOT / "docs" / f"{name}.md").read_text()
        self.blocks = [Block(*found) for found in _FENCE.findall(self.text)]
        self.files = {block.title: block.text for block in self.blocks if block.title}

    def commands(self, program):
        """The arguments of each of the page's shell commands that starts `program`, in order."""
        script = "".join(block.text for block in self.blocks if block.language == "sh")
        lines = re.split(r"\n|&&", script.replace("\\\n", ""))
        commands = [shlex.split(line, comments=True) for line in lines]
        return [words[1:] for words in commands if words[:1] == [program]]

    def save_files(self, folder):
        """Save the page's files, and run the scripts among them that it says to run."""
        for name, text in self.files.items():
            (folder / name).write_text(text)
        for arguments in self.commands("python"):
            subprocess.run([sys.executable, *arguments], cwd=folder, check=True, timeout=60)


def dart_here(capsys, command, *settings, exit_code=0):
    """Run a `dart` command in this process, where `FakeLearner` applies, and return its output."""
    code = main([*command, *(f"--set={setting}" for setting in settings)])
    output = "".join(capsys.readouterr())
    assert code == exit_code, output
    return output


def viewed(command, folder):
    """Start a `dart view` command, and return the page at the address that it prints."""
    with start_dart(*command, "--port=0", cwd=folder) as process:
        address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        assert address, process.stderr.read()
        return httpx.get(address[0], follow_redirects=True).raise_for_status().text
