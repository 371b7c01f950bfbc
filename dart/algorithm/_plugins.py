"""How a part of the method is loaded and called, whether it is dart's own or a user's."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from dart._support.blame import PluginError, defined_at, raised_by, wrong_result
from dart.config import ConfigError, import_code

_MAX_METRICS = 100


class Means:
    """Running means by name, of numbers and of the elements of tensors and arrays."""

    def __init__(self) -> None:
        self.totals: dict[str, Any] = {}
        """A total may be a tensor, since reading its value would wait for the GPU."""
        self.counts = Counter[str]()

    def add(self, name: str, values: Any) -> None:
        if hasattr(values, "detach"):  # a tensor
            values = values.detach().float()
        if hasattr(values, "shape"):
            self.add_total(name, values.sum(), math.prod(values.shape))
        else:
            self.add_total(name, float(values), 1)

    def add_total(self, name: str, total: Any, count: int) -> None:
        self.totals[name] = self.totals.get(name, 0.0) + total
        self.counts[name] += count

    def result(self) -> dict[str, float]:
        """The means that are finite."""
        counted = {name: count for name, count in self.counts.items() if count}
        means = {name: float(self.totals[name]) / count for name, count in counted.items()}
        return {name: mean for name, mean in means.items() if math.isfinite(mean)}


class Plugin:
    """The function that a setting such as `train.advantage` names."""

    def __init__(
        self,
        key: str,
        reference: str,
        built_in: Mapping[str, Callable[..., Any]],
        *,
        options: Mapping[str, Any],
        config_file: Path | None,
    ) -> None:
        """`reference` is the setting's value: a short name in `built_in`, or `module:name`."""
        self.key = key
        self.is_built_in = reference in built_in
        self._function = built_in.get(reference) or _import(key, reference, config_file)
        self.takes_options = has_options_parameter(self._function)
        self._call = self._function
        if self.takes_options and (options or _requires_options(self._function)):
            self._call = partial(self._function, options=options)
        self._means = Means()

    def __call__(self, *arguments: Any) -> Any:
        running = _running.set(self)
        try:
            return self._call(*arguments)
        except (Exception, SystemExit) as exception:
            raise raised_by(self.key, self._function, exception) from exception
        finally:
            _running.reset(running)

    def wrong(self, found: str, expected: str) -> PluginError:
        """The error for a result that cannot be used."""
        return wrong_result(self.key, self._function, found, expected)

    def take_means(self) -> Means:
        """What it has reported since the last take, under names such as `loss/bonus`."""
        means = self._means
        self._means = Means()
        return means

    def _report(self, name: str, value: Any) -> None:
        if not re.fullmatch(r"[\w.-]{1,64}", name):
            raise ValueError(f"a metric's name has 1 to 64 letters, digits or '_.-', not {name!r}")
        self._means.add(f"{self.key.partition('.')[2]}/{name}", value)
        if len(self._means.counts) > _MAX_METRICS:
            raise ValueError(f"a plug-in can report at most {_MAX_METRICS} different metrics")


_running = ContextVar[Plugin | None]("the plug-in that is running", default=None)


def report_metric(name: str, value: Any) -> None:
    """Add a number, or every element of a tensor or array, to a metric of the update.

    The update reports their mean under the plug-in's name: `report_metric("bonus", 1)` in a loss
    gives `loss/bonus`. Outside a run it does nothing, so a plug-in can be called in a test.
    """
    plugin = _running.get()
    if plugin is not None:
        plugin._report(name, value)


def _import(key: str, reference: str, config_file: Path | None) -> Callable[..., Any]:
    place = f"{config_file or 'config'}: {key}"
    function = import_code(reference, place, config_file.parent if config_file else None)
    if inspect.iscoroutinefunction(function):
        raise ConfigError(f"{defined_at(function)}: {key} is async. Make it a plain function.")
    return function


def has_options_parameter(function: Callable[..., Any]) -> bool:
    """Whether a plug-in asks for `train.options`."""
    try:
        return "options" in inspect.signature(function).parameters
    except ValueError:  # some compiled functions have no signature
        return False


def _requires_options(function: Callable[..., Any]) -> bool:
    """A default of its own, or one that `functools.partial` gave it, stands if none are set."""
    return inspect.signature(function).parameters["options"].default is inspect.Parameter.empty
