"""Tasks in LibreOffice Writer."""

from random import Random

from dart.envs.desktop._task import DesktopTask
from dart.envs.desktop.tasks._open_document import (
    Paragraph,
    libreoffice,
    read_paragraphs,
    text_document,
)
from dart.envs.desktop.tasks._parts import ENTER, PLACES, SAVE, TOPICS, press, sentences, write
from dart.records import Action


def _edit(
    name: str, instruction: str, before: list[str], after: list[Paragraph], steps: list[Action]
) -> DesktopTask:
    """A task that turns the document's paragraphs from `before` into `after`."""
    path = f"Documents/{name}.fodt"
    return DesktopTask(
        instruction=f"{instruction} Then save the file.",
        files={path: text_document(before)},
        start=libreoffice(path),
        check=lambda state: read_paragraphs(state.text(path)) == after,
        solution=[*steps, SAVE],
    )


def centre_title(rng: Random) -> DesktopTask:
    title = f"Notes from {rng.choice(PLACES)}"
    body = sentences(rng, 3)
    after = [Paragraph(title, is_centred=True), *map(Paragraph, body)]
    return _edit("notes", "Centre the first line.", [title, *body], after, [press("ctrl+e")])


def bold_line(rng: Random) -> DesktopTask:
    body = sentences(rng, 4)
    place = rng.randrange(len(body))
    city = body[place].split()[-1].rstrip(".")
    after = [Paragraph(text, is_bold=number == place) for number, text in enumerate(body)]
    steps = [*[press("down")] * place, press("shift+end"), press("ctrl+b")]
    return _edit("deliveries", f"Make the whole line about {city} bold.", body, after, steps)


def add_paragraph(rng: Random) -> DesktopTask:
    body = sentences(rng, 2)
    closing = f"See the {rng.choice(TOPICS)} for more."
    after = [*map(Paragraph, body), Paragraph(closing)]
    steps = [press("ctrl+end"), ENTER, write(closing)]
    return _edit("memo", f'Add a last paragraph that says "{closing}"', body, after, steps)


TASKS = [centre_title, bold_line, add_paragraph]
