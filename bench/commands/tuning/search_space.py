"""A method's class attribute `search_space`: the ranges and choices that `bench tune` samples from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from bench.discovery.file_parameters import iterate_files
from bench.discovery.parameters import Parameter, to_json_value
from bench.planning.plugin_config import PluginConfig
from bench.utils.errors import UsageError
from bench.utils.names import resolve_name

SIGNIFICANT_DIGITS = 3
"""Sampled floats are rounded to keep labels short. A narrow range gets proportionally more digits."""


@dataclass(frozen=True)
class Dimension:
    """The values to search for one parameter. An Optuna *sample* is a number, or an index of `choices`."""

    distribution: CategoricalDistribution | FloatDistribution | IntDistribution
    choices: tuple[Any, ...] = ()

    def decode_sample(self, sample: Any) -> Any:
        """Returns the parameter's value for `sample`."""
        if not isinstance(self.distribution, FloatDistribution):
            return self.choices[sample] if self.choices else sample
        low, high = self.distribution.low, self.distribution.high
        digits = SIGNIFICANT_DIGITS + round(math.log10(max(abs(low), abs(high)) / (high - low)))
        return min(max(float(f"{sample:.{digits}g}"), low), high)

    def encode_value(self, value: Any) -> Any:
        """Returns the sample for the parameter's `value`, or None if `value` is outside this dimension."""
        if isinstance(self.distribution, CategoricalDistribution):
            return self.choices.index(value) if value in self.choices else None
        is_inside = (
            isinstance(value, int | float) and self.distribution.low <= value <= self.distribution.high
        )
        return value if is_inside else None


def read_search_space(method: PluginConfig) -> dict[str, Dimension]:
    """Returns the validated `search_space` of `method`, without the parameters that a flag or suite sets."""
    search_space = getattr(method.instance, "search_space", {})
    dimensions = {}
    try:
        if not isinstance(search_space, Mapping):
            raise UsageError('Expected a dictionary, such as {"weight": (0.01, 1.0, "log")}.')
        for key, specification in search_space.items():
            name = resolve_name("parameter", str(key), method.entry.parameters)
            if name not in method.explicit_parameters:
                dimensions[name] = _make_dimension(method.entry.parameters[name], specification)
    except UsageError as error:
        raise UsageError(f"The search_space of {method.label} is invalid. {error}") from error
    return dimensions


def _make_dimension(parameter: Parameter, specification: Any) -> Dimension:
    match specification:
        case list([_, *_]):
            choices = tuple(parameter.validate("", choice) for choice in specification)
            if any(iterate_files(choices)):
                raise UsageError(f"{parameter.name} is a file, which cannot be tuned. Sweep it with --set.")
            to_json_value(choices)  # raises UsageError for a value that cannot be stored
            return Dimension(CategoricalDistribution(range(len(choices))), choices)
        case tuple((int() | float() as low, int() | float() as high, *scale)) if scale in ([], ["log"]):
            low, high = parameter.validate("", low), parameter.validate("", high)
            if not low < high or (scale and low <= 0):
                condition = "0 < low < high" if scale else "low < high"
                raise UsageError(f"The range of {parameter.name} must have {condition}, not {specification}.")
            if isinstance(low, int) and isinstance(high, int):
                return Dimension(IntDistribution(low, high, log=bool(scale)))
            return Dimension(FloatDistribution(low, high, log=bool(scale)))
    raise UsageError(
        f'Expected (low, high), (low, high, "log") or a list of choices for {parameter.name}, '
        f"got {specification!r}."
    )
