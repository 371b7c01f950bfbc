"""How `agent.reward` is called: with dart's `(task, answer)`, or with verl's parameters."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from dart.config import Config, ConfigError, place_of, suggest
from dart.config._kinds import is_chat
from dart.tasks import BadRow, Row

Arguments = tuple[list[Any], dict[str, Any]]
"""Those of one call, by position and by keyword."""

_VERLS = ("data_source", "solution_str", "ground_truth", "extra_info")
_NAMES_OF_A_REPLY = ("completion", "output", "pred", "prediction", "reply", "response", "solution")
_COLUMNS = {"data_source": "`data_source`", "ground_truth": "`reward_model.ground_truth`"}
_ANYTHING = Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)


class RewardSignature:
    """Tells from a reward's parameters what to give it. It refuses one that fits neither form."""

    def __init__(self, config: Config, reward: Callable[..., Any]) -> None:
        self._config = config
        self._is_chat = is_chat(config)
        # Any other agent takes the options itself.
        self.options = config.agent.options if self._is_chat else {}
        self._signature = _signature_of(reward)
        self._named = _named_parameters(self._signature)
        self._takes_any = any(
            parameter.kind is Parameter.VAR_KEYWORD
            for parameter in self._signature.parameters.values()
        )
        self._fields = self._fields_by_parameter()
        self._require_options_taken()
        has_reply = "solution_str" in self._fields.values()
        fits_darts = self._fits([None, None], self.options)
        fits_verls = has_reply and self._fits(*self._verls_arguments(dict.fromkeys(_VERLS)))
        is_named = any(name in self._fields for name in self._named)
        self.is_verls = fits_verls and (is_named or not fits_darts)
        """Whether it takes verl's parameters."""
        # A decorator may fill in parameters, so what it wraps does not tell what it takes.
        may_fit = not self._is_chat and hasattr(reward, "__wrapped__")
        if not (fits_darts or fits_verls or may_fit):
            raise self._misfit()
        first = next(iter(self._named), "")
        if self._is_chat and not self.is_verls and first in _NAMES_OF_A_REPLY:
            raise ConfigError(
                f"{place_of(config, 'agent.reward')} names {config.agent.reward}, whose {first} "
                "would get the whole row. Name its parameters (solution_str, ground_truth), or "
                "(task, answer) for the row and the reply."
            )

    def check_row(self, row: Row) -> None:
        """Raise `BadRow` unless the row has what the reward needs."""
        if not self._is_verls_for(row):
            return
        if not isinstance(row.get("extra_info") or {}, dict):
            raise BadRow("has an `extra_info` that is no object. Write it as one, or remove it.")
        given = _verls_fields(row, "")
        for name, parameter in self._named.items():
            is_required = parameter.default is Parameter.empty and name not in self.options
            if is_required and self._fields[name] not in given:
                column = _COLUMNS[self._fields[name]]
                raise BadRow(f"has no {column}, which {self._config.agent.reward} takes. Add it.")

    def arguments(self, row: Row, answer: Any) -> Arguments:
        """Return what the reward is called with, for an answer to a row."""
        if self._is_verls_for(row):
            return self._verls_arguments(_verls_fields(row, answer))
        return [row, answer], dict(self.options)

    def _is_verls_for(self, row: Row) -> bool:
        """Where a decorator hides the parameters, a table in verl's form decides."""
        is_hidden = self._is_chat and self._takes_any and not self._named
        return self.is_verls or (is_hidden and "ground_truth" in _verls_fields(row, ""))

    def _fields_by_parameter(self) -> dict[str, str]:
        """Which of verl's fields each keyword gets."""
        fields = {name: name for name in _VERLS if name in self._named or self._takes_any}
        names = list(self._named)
        if self._is_chat and "ground_truth" in names[1:] and "solution_str" not in names:
            # verl also calls by position, and its own rewards have `predict_str` and the like.
            before = names[names.index("ground_truth") - 1]
            if before not in (*_VERLS, *self.options, "task"):
                fields.pop("solution_str", None)
                fields[before] = "solution_str"
        return fields

    def _verls_arguments(self, given: Mapping[str, Any]) -> Arguments:
        keywords = {name: given[field] for name, field in self._fields.items() if field in given}
        keywords |= self.options
        by_position = [
            keywords.pop(name)
            for name, parameter in self._named.items()
            if parameter.kind is Parameter.POSITIONAL_ONLY and name in keywords
        ]
        return by_position, keywords

    def _fits(self, by_position: list[Any], keywords: Mapping[str, Any]) -> bool:
        try:
            self._signature.bind(*by_position, **keywords)
        except TypeError:
            return False
        return True

    def _require_options_taken(self) -> None:
        for name in self.options:
            if not (name in self._named or self._takes_any):
                raise ConfigError(
                    f"{place_of(self._config, 'agent.options')} has {name!r}, which "
                    f"{self._config.agent.reward} does not take. {suggest(name, self._named)}"
                )

    def _misfit(self) -> ConfigError:
        unknown = [
            name
            for name, parameter in self._named.items()
            if parameter.default is Parameter.empty and name not in {*self._fields, *self.options}
        ]
        advice = f"Give it the parameters (task, answer), or verl's ({', '.join(_VERLS)})."
        if self._is_chat and unknown and "solution_str" in self._named:
            advice = f"Set {unknown[0]} under [agent.options], or give it a default."
        return ConfigError(
            f"{place_of(self._config, 'agent.reward')} names {self._config.agent.reward}, which "
            f"takes ({', '.join(self._named)}), so dart cannot call it. {advice}"
        )


def _verls_fields(row: Row, answer: Any) -> dict[str, Any]:
    """What verl would pass for this row, without the fields that the row lacks."""
    extra_info = row.get("extra_info") or {}
    fields = {"solution_str": answer}
    if isinstance(extra_info, dict):
        # verl adds these two. It counts the prompt and the reply as a turn each.
        fields["extra_info"] = {"num_turns": 2, "rollout_reward_scores": {}, **extra_info}
    if row.get("data_source") is not None:
        fields["data_source"] = row["data_source"]
    reward_model = row.get("reward_model")
    if isinstance(reward_model, dict) and "ground_truth" in reward_model:
        fields["ground_truth"] = reward_model["ground_truth"]
    return fields


def _signature_of(reward: Callable[..., Any]) -> Signature:
    """That of the outermost decorator which names a parameter, or else of what they all wrap."""
    outermost = inspect.unwrap(reward, stop=lambda one: bool(_named_parameters(_own(one))))
    return _own(outermost)


def _own(function: Callable[..., Any]) -> Signature:
    try:
        return inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # compiled code may not tell
        return _ANYTHING


def _named_parameters(signature: Signature) -> dict[str, Parameter]:
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return {name: one for name, one in signature.parameters.items() if one.kind not in variadic}
