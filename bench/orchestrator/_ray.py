"""A Ray design with one actor per episode. The actor runs the floor's own loop, and stores nothing.

So what it adds to the floor is Ray's cost alone.
"""

import asyncio
import os

import ray

from ._floor import arguments, play, play_all
from ._workload import Servers


@ray.remote(num_cpus=0)
class Runner:
    async def play(self, servers: Servers) -> int:
        return await play(servers)


async def play_in_an_actor(servers: Servers) -> int:
    runner = Runner.remote()
    try:
        return await runner.play.remote(servers)
    finally:
        ray.kill(runner)


if __name__ == "__main__":
    target, *counts = arguments()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    print("ready", flush=True)
    asyncio.run(play_all(lambda: play_in_an_actor(target), *counts))
    print("done", flush=True)
    ray.shutdown()
