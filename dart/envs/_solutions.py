"""Following an environment's scripted solution."""

from collections.abc import Sequence

from msgspec.structs import replace

from dart.actors import Fault
from dart.envs._base import Environment
from dart.records import Action, Observation


def solution_of(environment: Environment) -> Sequence[Action]:
    """Return the steps that solve this episode, or none if the task has no solution."""
    return getattr(environment, "solution", ())


def aimed(action: Action, observation: Observation) -> Action:
    """Give a solution's click that names an element, in `text`, the point of that element."""
    if action.kind != "click" or action.x is not None:
        return action
    for element in observation.elements:
        if element.label == action.text:
            return replace(action, x=element.x, y=element.y, text=None)
    shown = ", ".join(repr(element.label) for element in observation.elements[:30]) or "none"
    problem = f"the solution clicks {action.text!r}, and the elements in view are: {shown}"
    raise Fault(problem, boundary="environment", retryable=False)
