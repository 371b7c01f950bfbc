"""Settling on a real X desktop: how long it waits, and whether it sees what a fixed sleep sees.

After each observation it waits out the rest of the fixed sleep, and compares the two screens.
It needs these Debian packages: xvfb xdotool openbox tint2 dbus-x11 xterm mousepad chromium
libreoffice-writer libreoffice-calc libreoffice-gtk3.
    python bench/settling.py
"""

import argparse
import io
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import anyio
from _settling_desktop import APPLICATIONS, CLOCK, open_desktop
from PIL import Image, ImageChops

from dart._support.http import open_client
from dart.config import Config, PolicyConfig
from dart.envs._gui.screens import Screen
from dart.envs.osworld._desktop import Desktop
from dart.envs.osworld._guest import Guest
from dart.records import Task

CONFIG = Config(policy=PolicyConfig(model="none"))
OBSERVATIONS = 15


def matches(seen: bytes, later: bytes) -> bool:
    """Every pixel is equal, but for the clock's known place and one text cursor."""
    changed = ImageChops.difference(*(Image.open(io.BytesIO(png)) for png in (seen, later)))
    changed.paste(0, CLOCK)
    left, top, right, bottom = changed.getbbox() or (0, 0, 0, 0)
    width, height = right - left, bottom - top
    return (width <= 3 and height <= 30) or (width <= 8 and height <= 16)  # a bar, or xterm's block


async def episode(seed: int, misses: Path) -> list[tuple[str, float, float, bool]]:
    """For each observation: its kind, the wait, the fixed sleep, and whether the screens match."""
    name, chance = list(APPLICATIONS)[seed % len(APPLICATIONS)], Random(seed)
    command, moves = APPLICATIONS[name]
    actions = [action for move in chance.sample(moves * 2, len(moves) * 2) for action in move]
    results = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        async with open_desktop(Path(home), command) as port, open_client() as client:
            guest = Guest(client, "127.0.0.1", port)
            desktop = Desktop(CONFIG, Task(name, {"instruction": ""}), guest, None)
            for number, action in enumerate([None, *actions[: OBSERVATIONS - 1]]):
                if action:
                    await desktop.act(action)
                sleep = CONFIG.env.settle_after_action if action else CONFIG.env.settle_after_reset
                began = time.monotonic()
                seen = (await desktop.observe()).screenshot
                waited = time.monotonic() - began
                await anyio.sleep(max(sleep - waited, 0))
                asked, later = time.monotonic(), await guest.screenshot()
                fixed = sleep + time.monotonic() - asked
                if not (same := await anyio.to_thread.run_sync(matches, seen, later)):
                    print(f"{name} {seed}, observation {number} differs: {action}", file=sys.stderr)
                    (misses / f"{seed}-{number}-settled.png").write_bytes(seen)
                    (misses / f"{seed}-{number}-fixed.png").write_bytes(later)
                results.append(("action" if action else "reset", waited, fixed, same))
    return results


async def main(options: argparse.Namespace) -> None:
    comparing, looks_like = [], Screen.looks_like

    def timed(*arguments) -> bool:
        began, alike = time.thread_time(), looks_like(*arguments)
        comparing.append(time.thread_time() - began)
        return alike

    Screen.looks_like = timed
    seeds, results = iter(range(options.seed, options.seed + options.episodes)), []

    async def keep_playing(number: int) -> None:
        await anyio.sleep(number * 90 / options.desktops)  # so that few are busy at once
        for seed in seeds:
            results.extend(await episode(seed, options.misses))

    async with anyio.create_task_group() as desktops:
        for number in range(options.desktops):
            desktops.start_soon(keep_playing, number)
    for kind in ("reset", "action", "all"):
        _, waits, fixed, same = zip(*(r for r in results if kind in (r[0], "all")), strict=True)
        print(
            f"{kind:<7}{sum(same)} of {len(same)} match; {sum(waits) / len(waits):.2f} s each, "
            f"{sum(waits) / sum(fixed):.1%} of the fixed sleeps' time"
        )
    print(f"Comparing screens took {sum(comparing) / len(results) * 1000:.0f} ms of CPU each.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--desktops", type=int, default=3, help="at once")
    parser.add_argument("--misses", type=Path, default=Path("settling-misses"))
    (arguments := parser.parse_args()).misses.mkdir(exist_ok=True)
    anyio.run(main, arguments)
