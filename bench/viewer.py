"""How long each view of a run takes to open, from its address to its first painted frame.

Usage: python bench/viewer.py RUN_DIR [--repeats N] [--pictures FOLDER]
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
from playwright.sync_api import sync_playwright

from dart.envs._browser.find import browser_on_path

# The page's own clock starts with the navigation. Polling from outside would add its own delays.
STOPWATCH = """window.painted = new Promise(done => new MutationObserver(() => {
  if (document.querySelector("main[data-drawn] .view"))
    requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000)));
}).observe(document, {subtree: true, attributeFilter: ["data-drawn"]}))"""
DEADLINE = "Promise.race([painted, new Promise((_, fail) => setTimeout(fail, 60000, 'no view'))])"


def views(url: str) -> dict[str, str]:
    def data(view: str) -> dict:
        return httpx.get(f"{url}/api/{view}", trust_env=False, timeout=60).json()["page"]

    found = {"overview": "/", "timeline": "/timeline", "timeline-widest": "/timeline?span=1e9"}
    found |= {"tasks": "/tasks?sort=success", "episodes": "/episodes?result=failure"}
    found["faults"] = "/faults"
    for row in data("episodes?result=failure&split=train")["rows"]:
        found["episode"] = f"/episode/{row['id']}"
        if other := data(f"episode/{row['id']}")["opposite"]:
            return found | {"episode-pair": f"/episode/{row['id']}?beside={other}"}
    return found


def measure(url: str, repeats: int, pictures: Path | None) -> None:
    print("| View | Median s | Slowest s |\n|---|---|---|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_on_path())
        for name, path in views(url).items():
            seconds = []
            for _ in range(repeats):
                with browser.new_page(viewport={"width": 1400, "height": 900}) as page:  # no cache
                    page.add_init_script(STOPWATCH)
                    page.goto(url + path)
                    seconds.append(page.evaluate(DEADLINE))
                    if pictures and len(seconds) == repeats:
                        page.screenshot(path=pictures / f"{name}.png", full_page=True)
            print(f"| {name} | {statistics.median(seconds):.2f} | {max(seconds):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="bench/scale.py makes a large one")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--pictures", type=Path, help="where to save a picture of each view")
    options = parser.parse_args()
    command = [sys.executable, "-m", "dart", "view", str(options.folder), "--port=0"]
    began = time.monotonic()
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            if not (url := re.search(r"http://\S+", viewer.stdout.readline())):
                sys.exit(viewer.wait())
            print(f"dart view was ready after {time.monotonic() - began:.1f} s.\n")
            measure(url[0], max(options.repeats, 1), options.pictures)
            print(f"\nIt holds {viewer.memory_info().rss / 2**20:.0f} MiB.")
        finally:
            viewer.terminate()


if __name__ == "__main__":
    main()
