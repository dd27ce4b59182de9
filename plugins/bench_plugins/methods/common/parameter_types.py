"""Annotated types for the parameter ranges that several methods share."""

from typing import Annotated

from annotated_types import Ge, Gt

PositiveInt = Annotated[int, Ge(1)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
