"""How long each view of five large runs takes to open, while one of them is live.

FOLDER is one that bench/scale.py has filled. Four of the runs are copies of its run. The fifth is
another copy, which is resumed and plays as fast as one core allows. The views of a single run are
those of the live one. A view's time runs from its address to its first painted frame.

Usage: python bench/viewer.py FOLDER [--repeats N] [--set KEY=VALUE]
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from playwright.sync_api import sync_playwright

from dart.envs._browser.find import browser_on_path

RUNS = ("a", "b", "c", "d", "live")
# The page's own clock starts with the navigation. Polling from outside would add its own delays.
STOPWATCH = """window.painted = new Promise(done => new MutationObserver(() => {
  if (document.querySelector("main[data-drawn] .view"))
    requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000)));
}).observe(document, {subtree: true, attributeFilter: ["data-drawn"]}))"""
DEADLINE = "Promise.race([painted, new Promise((_, fail) => setTimeout(fail, 60000, 'no view'))])"
KEEP_PLAYING = "import sys, scale; scale.keep_playing(*sys.argv[1:])"


@contextmanager
def running(*arguments: object, **options):
    with psutil.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def data(url: str, view: str) -> dict:
    return httpx.get(f"{url}/run/live/api/{view}", trust_env=False, timeout=60).json()


def views(url: str) -> dict[str, str]:
    own = {
        "Overview": "/overview",
        "Timeline": "/timeline",
        "Timeline at its widest": "/timeline?span=1e9",
        "Tasks": "/tasks?sort=success",
        "Episodes": "/episodes?result=failure",
        "A search's first answer": "/episodes?q=type+b",
        "Faults": "/faults",
    }
    for row in data(url, "episodes?result=failure&split=train")["page"]["rows"]:
        if other := data(url, f"episode/{row['id']}")["page"]["opposite"]:
            own["Two episodes side by side"] = f"/episode/{row['id']}?beside={other}"
            break
    compared = {"Comparison": "/compare", "Comparison with the live run": "/compare?b=live"}
    return compared | {name: f"/run/live{path}" for name, path in own.items()}


def time_views(url: str, repeats: int) -> None:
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
            print(f"| {name} | {statistics.median(seconds):.2f} | {max(seconds):.2f} |", flush=True)


def time_a_whole_search(url: str) -> None:
    began = time.monotonic()
    while data(url, "episodes?q=no+reply+has+this")["page"]["unread"]:
        pass
    print(f"\nA search had read every reply after {time.monotonic() - began:.1f} s.")


def scored_by_live_run(url: str) -> int:
    overview = data(url, "overview")
    if overview["run"]["state"] != "running":
        sys.exit("The resumed run is not live, so this is no measure.")
    return overview["page"]["summary"]["episodes"]["scored"]


def measure(folder: Path, repeats: int) -> None:
    began = time.monotonic()
    with running("-m", "dart", "view", folder, "--port=0", stdout=subprocess.PIPE) as viewer:
        if not (found := re.search(r"http://\S+", viewer.stdout.readline())):
            sys.exit(viewer.wait())
        print(f"dart view was ready after {time.monotonic() - began:.1f} s.\n")
        before = scored_by_live_run(found[0])
        time_views(found[0], repeats)
        time_a_whole_search(found[0])
        print(f"The live run went from {before} to {scored_by_live_run(found[0])} scored episodes.")
        print(f"The viewer holds {viewer.memory_info().rss / 2**20:.0f} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], help="as it was for bench/scale.py")
    options = parser.parse_args()
    source = options.folder.resolve()
    with tempfile.TemporaryDirectory(dir=source) as runs:
        for name in RUNS:
            shutil.copytree(source / "run", Path(runs, name))
        settings = [*options.set, f"run.dir={Path(runs, 'live')}"]
        with running("-c", KEEP_PLAYING, source, *settings, cwd=Path(__file__).parent):
            measure(Path(runs), max(options.repeats, 1))


if __name__ == "__main__":
    main()
