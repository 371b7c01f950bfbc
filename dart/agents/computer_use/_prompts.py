"""dart's own system prompts. They describe each format, and are not the makers' texts."""

import json

from dart.agents.computer_use._options import ScrollUnit
from dart.agents.computer_use._tool import TOOL

_ROLE = """\
You operate a computer with its mouse and keyboard, to carry out the user's task. \
After each of your replies you are shown a new screenshot.

The top left corner of the screen is (0, 0), and the bottom right corner is ({width}, {height}). \
Aim at the middle of what you want to hit. If the screen is still loading, wait."""

_ACTIONS = """\
What to do.
- left_click, right_click, middle_click, double_click, triple_click: click at coordinate.
- mouse_move: move the cursor to coordinate.
- left_click_drag: drag from the cursor to coordinate.
- left_mouse_down, left_mouse_up: press or release the left button.
- type: type text. A newline presses Enter.
- key: press keys together, then release them.
- key_down, key_up: hold or release keys.
- scroll, hscroll: turn the wheel by pixels, at coordinate if that is given.
- wait: wait for time seconds.
- answer: give text as the answer to a question, which ends the task.
- terminate: end the task with status. Use failure if it cannot be done."""
_ACTION_NAMES = [
    name for line in _ACTIONS.splitlines()[1:] for name in line[2:].partition(":")[0].split(", ")
]

_JSON_REPLY = f"""\
Reply with one line that starts with "Action:" and says what you do, and then with the call:

Action: Open the File menu.
<tool_call>
{{"name": "{TOOL}", "arguments": {{"action": "left_click", "coordinate": [40, 25]}}}}
</tool_call>"""

_XML_REPLY = f"""\
Say in a sentence what you do, and then make the call. Several calls run in order. \
Put each value on its own line, with nothing escaped:

<tool_call>
<function={TOOL}>
<parameter=action>
left_click
</parameter>
<parameter=coordinate>
[40, 25]
</parameter>
</function>
</tool_call>"""

_FUNCTIONS = """\
You can call these functions, with literal arguments only:
- pyautogui.click(x, y), and likewise rightClick, middleClick, doubleClick and tripleClick
- pyautogui.moveTo(x, y), and pyautogui.dragTo(x, y), which drags from the cursor
- pyautogui.mouseDown(button="left") and pyautogui.mouseUp(button="left")
- pyautogui.write(text), in which a newline presses Enter
- pyautogui.press(key), pyautogui.hotkey(key, key), pyautogui.keyDown(key), pyautogui.keyUp(key)
- pyautogui.scroll(clicks, x, y) and pyautogui.hscroll(clicks, x, y). {scrolling}
- computer.wait(seconds)
- computer.terminate(status, answer), which ends the task. The status is "success", or "failure" \
if the task cannot be done. Give an answer only if the task asks a question.

Say in a sentence what you do, and then write the calls, which run in order:

<tool_call>
pyautogui.click(40, 25)
</tool_call>"""

_BASH = """\
You can also run a shell command. What it prints comes back with the next screenshot:

<bash>
ls ~/Documents
</bash>"""


def json_prompt(edges: tuple[int, int], scroll_unit: ScrollUnit) -> str:
    """Return the system prompt for Qwen's JSON tool calls."""
    return "\n\n".join([_role(edges), _tools(scroll_unit), _JSON_REPLY])


def xml_prompt(edges: tuple[int, int], scroll_unit: ScrollUnit) -> str:
    """Return the system prompt for Qwen's XML tool calls."""
    return "\n\n".join([_role(edges), _tools(scroll_unit), _XML_REPLY])


def pyautogui_prompt(edges: tuple[int, int], scroll_unit: ScrollUnit, *, has_shell: bool) -> str:
    """Return the system prompt for pyautogui calls."""
    paragraphs = [_role(edges), _FUNCTIONS.format(scrolling=_scrolling(scroll_unit))]
    if has_shell:
        paragraphs.append(_BASH)
    return "\n\n".join(paragraphs)


def _role(edges: tuple[int, int]) -> str:
    return _ROLE.format(width=edges[0], height=edges[1])


def _scrolling(unit: ScrollUnit) -> str:
    counted = "screen pixels" if unit == "pixels" else "notches of the wheel"
    return f"The amount is in {counted}. Positive is up, or right for hscroll."


def _tools(scroll_unit: ScrollUnit) -> str:
    properties = {
        "action": {"type": "string", "enum": _ACTION_NAMES, "description": _ACTIONS},
        "coordinate": {"type": "array", "description": "[x, y]. By default, the cursor."},
        "text": {
            "type": "string",
            "description": "What to type or answer. On a click or a scroll, a key to hold.",
        },
        "keys": {"type": "array", "description": 'Names of keys, such as ["ctrl", "s"].'},
        "pixels": {"type": "number", "description": _scrolling(scroll_unit)},
        "time": {"type": "number", "description": "Seconds."},
        "status": {"type": "string", "enum": ["success", "failure"]},
    }
    function = {
        "name": TOOL,
        "description": "Uses the mouse and the keyboard.",
        "parameters": {"type": "object", "properties": properties, "required": ["action"]},
    }
    schema = json.dumps({"type": "function", "function": function})
    return f"You have one tool:\n<tools>\n{schema}\n</tools>"
