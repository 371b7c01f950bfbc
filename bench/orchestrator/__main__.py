"""python -m bench.orchestrator: the cost of coordinating, as ratios from one run."""

import argparse
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio
import httpx

from dart.actors import Fault
from dart.envs.osworld._emulator import Emulator

from . import _contenders, _fakes
from ._workload import Servers

PARTS = ("floor", "cache", "ray", "many", "idle")


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.figures: dict[str, list[float]] = {}
        self._options = options
        self._alone: dict[str, float] = {}

    def floor(self) -> None:
        self._compare("floor", self._options.concurrent)

    def ray(self) -> None:
        self._compare("ray", min(self._options.concurrent, 8))

    def cache(self) -> None:
        """With a model server that keeps images, as vLLM does."""
        count = self._options.concurrent
        for _ in range(self._options.repeats):
            self._measure("dart", count, f"dart at {count}, images sent once", image_cache=True)

    def many(self) -> None:
        count, few = self._options.many, self._options.concurrent
        large = self._measure("dart", count, f"dart at {count}", rounds=1, generate=30)
        for small in self.figures.get(f"dart at {few}: CPU ms per step", ()):
            self._note(
                f"dart at {count} / at {few}: CPU per step", large["CPU ms per step"] / small
            )

    def against(self) -> None:
        """This checkout and another in turns, each of them first in every second turn."""
        count = self._options.concurrent
        checkouts = [("this", _contenders.ROOT), ("other", self._options.against.resolve())]
        for _ in range(self._options.repeats):
            cpu = {}
            for name, checkout in checkouts:
                with self._servers(generate=1) as servers:
                    cost = _contenders.run("dart", servers, 2 * count, count, checkout)
                cpu[name] = cost.cpu_seconds / cost.steps * 1000
                self._note(f"{name} checkout at {count}: CPU ms per step", cpu[name])
            self._note(f"this / other at {count}: CPU per step", cpu["this"] / cpu["other"])
            checkouts.reverse()

    def idle(self) -> None:
        with self._servers(boot=60, generate=4, act=2, stop=2) as servers:
            cost = _contenders.run("dart", servers, 64, 32)
            facts = _facts(servers)
        waited = facts["idle_seconds"] / facts["refills"]
        self._note("freed VM slot: ms until its next start", waited * 1000)
        self._note("freed VM slot: % of time", 100 * waited / (cost.episode_seconds + waited))

    def _compare(self, baseline: str, count: int) -> None:
        for _ in range(self._options.repeats):  # in turns, so that a drift hits both alike
            theirs, ours = (self._measure(n, count, f"{n} at {count}") for n in (baseline, "dart"))
            for name in ("CPU ms per step", "MiB per episode", "MiB in all"):
                label = f"dart / {baseline} at {count}: {name.replace(' ms', '')}"
                self._note(label, ours[name] / theirs[name])

    def _measure(self, contender: str, count: int, label: str, rounds=2, **fakes) -> dict:
        if contender not in self._alone:
            with self._servers(generate=0.2) as servers:
                self._alone[contender] = _contenders.run(contender, servers, 1, 1).peak_mib
        with self._servers(**{"generate": 1} | fakes) as servers:
            cost = _contenders.run(contender, servers, rounds * count, count)
            facts = {} if self._options.emulator else _facts(servers)
        found = {
            "CPU ms per step": cost.cpu_seconds / cost.steps * 1000,
            "MiB per episode": (cost.peak_mib - self._alone[contender]) / (count - 1),
            "MiB in all": cost.peak_mib,
        }
        if cost.lag_p99_ms is not None:
            found["p99 loop lag, ms"] = cost.lag_p99_ms
        if facts:
            found["s to the first model request"] = facts["first_call"] - cost.began
            found["KB per model request"] = facts["request_bytes"] / cost.steps / 1000
        for name, value in found.items():
            self._note(f"{label}: {name}", value)
        print(f"{label}: {found['CPU ms per step']:.1f} ms per step", file=sys.stderr)
        return found

    def _note(self, name: str, value: float) -> None:
        self.figures.setdefault(name, []).append(value)

    @contextmanager
    def _servers(self, **fakes) -> Iterator[Servers]:
        own = self._options
        if own.emulator:
            secrets = os.environ.get("OSWORLD_TOKEN", ""), os.environ.get("VLLM_API_KEY", "")
            urls = own.emulator.rstrip("/"), own.model_url.rstrip("/").removesuffix("/v1")
            with _minding_vms(urls[0], secrets[0], own.concurrent):
                yield Servers(urls[0], secrets[0], urls[1], own.model, secrets[1])
            return
        folder = str(own.screenshots.resolve()) if own.screenshots else ""
        options = {"screenshots": folder, "image_cache": False} | fakes
        command = [sys.executable, "-m", _fakes.__name__, json.dumps(options)]
        with subprocess.Popen(command, cwd=_contenders.ROOT, stdout=subprocess.PIPE) as process:
            try:
                url = f"http://127.0.0.1:{int(process.stdout.readline())}"
                yield Servers(url, _fakes.TOKEN, url, _fakes.MODEL)
            finally:
                process.terminate()


@contextmanager
def _minding_vms(url: str, token: str, needed: int) -> Iterator[None]:
    emulator = Emulator(url, token)
    try:
        quota, before = anyio.run(emulator.quota), anyio.run(emulator.list).vms
    except Fault as fault:
        sys.exit(str(fault))
    if (free := quota.limit - quota.current) < needed:
        sys.exit(f"The token has room for {free} VMs at {url}. Give --concurrent {free} or less.")
    try:
        yield
    finally:
        if left := [vm.emulator_id for vm in anyio.run(emulator.list).vms if vm not in before]:
            print(f"These VMs are new, and still run: {', '.join(left)}", file=sys.stderr)


def _facts(servers: Servers) -> dict:
    return httpx.get(f"{servers.emulator}/facts", trust_env=False).json()


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.orchestrator", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, help="the parts to run; by default all")
    add("--repeats", type=int, default=3)
    add("--concurrent", type=int, default=64, help="episodes at once, beside the floor")
    add("--many", type=int, default=1024, help="episodes at once, at 30 s a model call")
    add(
        "--against", type=Path, metavar="CHECKOUT", help="only compare with another dart's CPU time"
    )
    add("--screenshots", type=Path, help="a folder of 1080p PNG files")
    add("--out", type=Path, default=Path("orchestrator.json"))
    add("--emulator", metavar="URL", help="your own server; OSWORLD_TOKEN holds its token")
    add("--model-url", metavar="URL", help="your own vLLM; VLLM_API_KEY holds its key")
    add("--model", help="the name that it serves")
    options = parser.parse_args()
    own = [options.emulator, options.model_url, options.model]
    if options.against:
        if options.only or any(own):
            parser.error("--against takes neither --only nor your own servers")
        if not (options.against / "dart" / "__main__.py").is_file():
            parser.error(f"{options.against} is no checkout of dart")
        options.only = ["against"]
    options.only = options.only or (("floor", "ray") if any(own) else PARTS)
    if any(own) and not (all(own) and set(options.only) <= {"floor", "ray"}):
        parser.error("your own servers need --emulator, --model-url and --model, for floor and ray")
    if options.screenshots and not any(options.screenshots.rglob("*.png")):
        parser.error(f"{options.screenshots} holds no PNG file. Give --screenshots FOLDER.")
    if "ray" in options.only and not importlib.util.find_spec("ray"):
        parser.error(
            "Ray is missing. Run `pip install -e '.[bench]'`, or leave it out with --only."
        )
    if min(options.concurrent, options.many) < 2 or options.repeats < 1:
        parser.error("--concurrent and --many need at least 2, and --repeats at least 1")
    return options


def main() -> None:
    options = _options()
    bench = Bench(options)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
    for part in [part for part in (*PARTS, "against") if part in options.only]:
        getattr(bench, part)()
        options.out.write_text(json.dumps(bench.figures, indent=2) + "\n")
    print(f"{'':<62}{'median':>8}  range")
    for name, values in sorted(bench.figures.items()):
        spread = f"{min(values):.3g} to {max(values):.3g}" if len(values) > 1 else ""
        print(f"{name:<62}{statistics.median(values):>8.4g}  {spread}")
    print(f"Wrote {options.out}.")


if __name__ == "__main__":
    main()
