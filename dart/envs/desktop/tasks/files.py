"""Tasks in the file manager, PCManFM."""

from random import Random

from dart.envs.desktop._task import DesktopState, DesktopTask
from dart.envs.desktop.tasks._parts import ENTER, PLACES, TOPICS, press, write
from dart.records import Action


def _manager(folder: str) -> list[list[str]]:
    return [["pcmanfm", f"/home/user/{folder}"]]


def _notes(folder: str, names: list[str]) -> dict[str, str]:
    return {f"{folder}/{name}.txt": f"About the {name}." for name in names}


def _texts_in(state: DesktopState, folder: str) -> dict[str, str]:
    return {path: state.text(path) for path in state.files if path.startswith(f"{folder}/")}


def _select(name: str, names: list[str]) -> list[Action]:
    """The icons stand in one row, in the order of their names."""
    return [press("home"), *[press("right")] * sorted(names).index(name)]


def _go_to(folder: str) -> list[Action]:
    return [press("ctrl+l"), write(f"/home/user/{folder}"), ENTER]


def open_folder(rng: Random) -> DesktopTask:
    places = rng.sample(PLACES, 4)
    return DesktopTask(
        instruction=f"Open the folder {places[0]}.",
        files={f"Photos/{place}/": "" for place in places},
        start=_manager("Photos"),
        check=lambda state: state.active_window == places[0],
        solution=[*_select(places[0], places), ENTER],
    )


def new_folder(rng: Random) -> DesktopTask:
    new, *names = rng.sample(TOPICS, 3)
    return DesktopTask(
        instruction=f"Make a folder called {new} here.",
        files=_notes("Work", names),
        start=_manager("Work"),
        check=lambda state: f"Work/{new}" in state.folders,
        solution=[press("ctrl+shift+n"), write(new), ENTER],
    )


def rename_file(rng: Random) -> DesktopTask:
    new, old, *others = rng.sample(TOPICS, 5)
    wanted = _notes("Reports", others) | {f"Reports/{new}.txt": f"About the {old}."}
    return DesktopTask(
        instruction=f"Rename {old}.txt to {new}.txt.",
        files=_notes("Reports", [old, *others]),
        start=_manager("Reports"),
        check=lambda state: _texts_in(state, "Reports") == wanted,
        solution=[
            *_select(old, [old, *others]),
            press("f2"),
            press("ctrl+a"),
            write(f"{new}.txt"),
            ENTER,
        ],
    )


def delete_file(rng: Random) -> DesktopTask:
    names = rng.sample(TOPICS, 4)
    return DesktopTask(
        instruction=f"Delete {names[0]}.txt, and keep the other files.",
        files=_notes("Downloads", names),
        start=_manager("Downloads"),
        check=lambda state: _texts_in(state, "Downloads") == _notes("Downloads", names[1:]),
        solution=[*_select(names[0], names), press("shift+delete"), press("alt+y")],
    )


def copy_file(rng: Random) -> DesktopTask:
    names = rng.sample(TOPICS, 3)
    originals = _notes("Inbox", names)
    copy = _notes("Documents", names[:1])
    return DesktopTask(
        instruction=f"Copy {names[0]}.txt into the folder Documents of the home.",
        files=originals,
        start=_manager("Inbox"),
        check=lambda state: (
            _texts_in(state, "Inbox") == originals and _texts_in(state, "Documents") == copy
        ),
        solution=[
            *_select(names[0], names),
            press("ctrl+c"),
            *_go_to("Documents"),
            press("ctrl+v"),
        ],
    )


TASKS = [open_folder, new_folder, rename_file, delete_file, copy_file]
