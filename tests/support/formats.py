"""Replies in the three computer-use formats, written as a model would write them."""

import json

import dart
from dart.agents import create_agent
from dart.config import load_plugins

KINDS = ("qwen-json", "qwen-xml", "pyautogui")
HARD_TEXT = (
    '\n [1, {"a": "b\\n"}] \'q\' C:\\new\t<b>&amp;</b> </parameter> </tool_call> </think> '
    "你好 é 🙂 \n\n"
)


def json_call(arguments, name="computer_use"):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def xml_call(arguments, name="computer_use"):
    lines = ["<tool_call>", f"<function={name}>"]
    for key, value in arguments.items():
        written = value if isinstance(value, str) else json.dumps(value)
        lines += [f"<parameter={key}>", written, "</parameter>"]
    return "\n".join([*lines, "</function>", "</tool_call>"])


def python_call(code):
    return f"<tool_call>\n{code}\n</tool_call>"


def write(kind, code, **arguments):
    """One call: `code` in pyautogui's format, or `arguments` in Qwen's. Scrolls are in notches."""
    if kind == "pyautogui":
        return python_call(code)
    if kind == "qwen-xml":
        return xml_call(arguments)
    if "pixels" in arguments:
        arguments["pixels"] *= 100
    return json_call(arguments)


def typing(kind, text):
    return write(kind, f"pyautogui.write({text!r})", action="type", text=text)


def every_action(kind):
    """Calls, each with the events that it causes: a name, the grid's x and y, and the held keys."""

    def clicks(button, x, y, times=1, held=""):
        return [(f"down {button}", x, y, held), (f"up {button}", x, y, held)] * times

    def at(function, action, x, y):
        return write(kind, f"pyautogui.{function}({x}, {y})", action=action, coordinate=[x, y])

    with_shift = "pyautogui.keyDown('shift')\npyautogui.click(50, 900)\npyautogui.keyUp('shift')"
    return [
        (at("click", "left_click", 1000, 1000), clicks("left", 1000, 1000)),
        (at("rightClick", "right_click", 0, 0), clicks("right", 0, 0)),
        (at("middleClick", "middle_click", 333, 777), clicks("middle", 333, 777)),
        (at("doubleClick", "double_click", 500, 100), clicks("left", 500, 100, 2)),
        (at("tripleClick", "triple_click", 123, 456), clicks("left", 123, 456, 3)),
        (
            write(kind, with_shift, action="left_click", coordinate=[50, 900], text="shift"),
            clicks("left", 50, 900, held="shift"),
        ),
        (at("moveTo", "mouse_move", 250, 600), []),
        (write(kind, "pyautogui.click()", action="left_click"), clicks("left", 250, 600)),
        (
            at("dragTo", "left_click_drag", 750, 300),
            [("down left", 250, 600, ""), ("up left", 750, 300, "")],
        ),
        (
            write(kind, "pyautogui.mouseDown()", action="left_mouse_down"),
            [("down left", 750, 300, "")],
        ),
        (at("mouseUp", "left_mouse_up", 800, 400), [("up left", 800, 400, "")]),
        (
            write(kind, "pyautogui.scroll(-3)", action="scroll", pixels=-3),
            [("wheel down", 800, 400, "")] * 3,
        ),
        (
            write(
                kind,
                "pyautogui.hscroll(2, 100, 200)",
                action="hscroll",
                pixels=2,
                coordinate=[100, 200],
            ),
            [("wheel right", 100, 200, "")] * 2,
        ),
        (write(kind, "computer.wait(0.01)", action="wait", time=0.01), []),
        (write(kind, "pyautogui.keyDown('ctrl')", action="key_down", keys=["ctrl"]), []),
        (
            write(kind, "pyautogui.hotkey('shift', 'f2')", action="key", keys=["shift", "f2"]),
            [("F2", 100, 200, "ctrl shift")],
        ),
        (write(kind, "pyautogui.keyUp('ctrl')", action="key_up", keys=["ctrl"]), []),
        (at("click", "left_click", 400, 800), clicks("left", 400, 800)),
    ]


def events_on_screen(script, width, height):
    return [
        (
            name,
            min(round(x * width / 1000), width - 1),
            min(round(y * height / 1000), height - 1),
            held,
        )
        for _, events in script
        for name, x, y, held in events
    ]


def config_for(folder, kind, *overrides):
    (folder / "config.toml").write_text('policy.model = "m"\ntasks.names = ["click-button"]')
    return load_plugins(
        dart.load_config(folder / "config.toml", [f"agent.kind={kind}", *overrides])
    )


def agent_for(folder, kind, *overrides):
    return create_agent(config_for(folder, kind, *overrides))
