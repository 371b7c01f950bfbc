"""Tasks in xterm."""

from random import Random

from dart.envs.desktop._task import DesktopTask
from dart.envs.desktop.tasks._parts import ENTER, GOODS, PLACES, TOPICS, lines, press, write
from dart.records import Action


def _terminal(folder: str) -> list[list[str]]:
    """A terminal in this folder, which lists what is there."""
    script = 'cd "$1" && pwd && ls -F && exec bash'
    return [["xterm", "-T", folder, "-geometry", "110x30", "-e", "bash", "-c", script, "-", folder]]


def _small_terminal(title: str, colour: str, left: int, top: int) -> list[str]:
    return ["xterm", "-T", title, "-bg", colour, "-geometry", f"32x11+{left}+{top}"]


def switch_window(rng: Random) -> DesktopTask:
    corners = [(left, top) for left in (0, 320, 640, 960) for top in (0, 240, 480)]
    (left, top), other = rng.sample(corners, 2)
    return DesktopTask(
        instruction="Switch to the red terminal.",
        start=[_small_terminal("red", "red", left, top), _small_terminal("blue", "blue", *other)],
        check=lambda state: state.active_window == "red",
        solution=[Action("click", left + 160, top + 120)],
    )


def close_window(rng: Random) -> DesktopTask:
    kept, closed = rng.sample(TOPICS, 2)
    return DesktopTask(
        instruction=f"Close the terminal called {closed}, and keep the other.",
        start=[
            _small_terminal(kept, "black", 100, 100),
            _small_terminal(closed, "black", 500, 300),
        ],
        check=lambda state: state.windows == [kept],
        solution=[press("alt+f4")],
    )


def make_folder(rng: Random) -> DesktopTask:
    old, new = rng.sample(TOPICS, 2)
    return DesktopTask(
        instruction=f"In the terminal, make a folder called {new} in Projects.",
        files={f"Projects/{old}/": ""},
        start=_terminal("Projects"),
        check=lambda state: f"Projects/{new}" in state.folders,
        solution=[write(f"mkdir {new}"), ENTER],
    )


def make_executable(rng: Random) -> DesktopTask:
    scripts = [f"{name}.sh" for name in rng.sample(TOPICS, 3)]
    return DesktopTask(
        instruction=f"Make {scripts[0]} executable, and none of the other scripts.",
        files={f"Scripts/{name}": "#!/bin/sh\ndate\n" for name in scripts},
        start=_terminal("Scripts"),
        check=lambda state: state.executables == {f"Scripts/{scripts[0]}"},
        solution=[write(f"chmod +x {scripts[0]}"), ENTER],
    )


def count_lines(rng: Random) -> DesktopTask:
    name = f"{rng.choice(TOPICS)}.txt"
    count = rng.randint(20, 400)
    return DesktopTask(
        instruction=f"Write the number of lines of {name}, and nothing else, into count.txt.",
        files={f"Records/{name}": lines(rng.choices(GOODS, k=count))},
        start=_terminal("Records"),
        check=lambda state: state.text("Records/count.txt") == str(count),
        solution=[write(f"wc -l < {name} > count.txt"), ENTER],
    )


def sort_lines(rng: Random) -> DesktopTask:
    name = f"{rng.choice(TOPICS)}.txt"
    places = rng.choices(PLACES, k=30)
    return DesktopTask(
        instruction=f"Write the cities of {name} into cities.txt, in order and each one once.",
        files={f"Travel/{name}": lines(places)},
        start=_terminal("Travel"),
        check=lambda state: state.text("Travel/cities.txt").split() == sorted(set(places)),
        solution=[write(f"sort -u {name} > cities.txt"), ENTER],
    )


def move_logs(rng: Random) -> DesktopTask:
    folder, *names = rng.sample(TOPICS, 6)
    logs = [f"{name}.log" for name in names[:3]]
    others = [f"{name}.txt" for name in names[3:]]
    wanted = {*(f"Server/{folder}/{name}" for name in logs), *(f"Server/{name}" for name in others)}
    return DesktopTask(
        instruction=f"Move all the .log files into a new folder called {folder}.",
        files={f"Server/{name}": name for name in logs + others},
        start=_terminal("Server"),
        check=lambda state: {path for path in state.files if path.startswith("Server/")} == wanted,
        solution=[write(f"mkdir {folder}"), ENTER, write(f"mv *.log {folder}"), ENTER],
    )


TASKS = [
    switch_window,
    close_window,
    make_folder,
    make_executable,
    count_lines,
    sort_lines,
    move_logs,
]
