"""Plugin parameters: their discovery from dataclass fields, their validation and their JSON form."""

import dataclasses
import enum
import types
import typing
from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
from annotated_types import Ge, Gt, Le

from bench.discovery.file_parameters import File
from bench.utils.errors import UsageError
from bench.utils.labels import format_value, parse_value

_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "text",
    File: "a file",
    types.NoneType: "none",
}
_BOUND_OPERATORS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A named value that pydantic validates against a type annotation."""

    name: str
    annotation: Any
    default: Any = dataclasses.field(default_factory=lambda: dataclasses.MISSING)

    @cached_property
    def _adapter(self) -> pydantic.TypeAdapter[Any]:
        config = pydantic.ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
        # pydantic rejects `config` for a bare dataclass or model, so the annotation is wrapped in a tuple.
        return pydantic.TypeAdapter(tuple[self.annotation], config=config)  # type: ignore[name-defined]

    @property
    def is_required(self) -> bool:
        # `is MISSING` would fail with --debug, which unpickles a notebook's class in this process. That
        # replaces the MISSING in its fields by a copy.
        return isinstance(self.default, type(dataclasses.MISSING))

    @property
    def is_file(self) -> bool:
        return File in (self.annotation, *get_args(self.annotation))

    def validate_default(self, owner: str) -> Any:
        """Returns the validated default, or raises `UsageError` if the plugin `owner` declares none."""
        if self.is_required:
            raise UsageError(f"{owner}.{self.name} has no default. Set it with --set {owner}.{self.name}=...")
        # A default of None is allowed for any annotation, because `weights: str = None` is common.
        return None if self.default is None else self.validate(owner, self.default)

    def validate(self, owner: str, value: Any) -> Any:
        """Returns `value` converted to the parameter's type, or raises `UsageError`.

        Args:
            owner: The label of the plugin, for the error message, or "" if the parameter has no plugin.
            value: The value. A string is first tried as a TOML value, because `--set` passes strings.
        """
        reason = ""
        is_unparsed = isinstance(value, str) and self.annotation is not str
        for candidate in (parse_value(value), value) if is_unparsed else (value,):
            try:
                (validated,) = self._adapter.validate_python((candidate,))
            except pydantic.ValidationError as error:
                causes = [item["ctx"]["error"] for item in error.errors() if item["type"] == "value_error"]
                reason = f": {causes[0]}" if causes else ""
            else:
                # Rejects a boolean for a numeric parameter, which pydantic would convert to 0 or 1.
                if isinstance(validated, bool) or not isinstance(candidate, bool):
                    return validated
        name = f"{owner}.{self.name}" if owner else self.name
        raise UsageError(
            f"{name} must be {describe_type(self.annotation)}, not '{format_value(value)}'{reason}."
        )


_HeightByWidth = Annotated[str, pydantic.Field(pattern=r"^[1-9][0-9]* ?[xX×] ?[1-9][0-9]*$", title="HxW")]
WINDOW_PARAMETERS = {
    "size": Parameter("size", Annotated[int, Ge(1)] | _HeightByWidth | Literal["native"], 64),
    "frames": Parameter("frames", Annotated[int, Ge(1), Le(10**9)] | Literal["all"], 32),
    "start": Parameter("start", Annotated[int, Ge(0), Le(10**9)], 0),
    "color": Parameter("color", bool | None, None),
}
"""The parameters that select the frames of a video, and their size and channels."""
CORE_PARAMETERS = {
    "method": {"init_seed": Parameter("init_seed", Annotated[int, Ge(0)], 0)},
    "task": {
        "snr": Parameter("snr", Annotated[float, Ge(-100), Le(200)] | None, None),
        "sigma": Parameter("sigma", Annotated[float, Ge(0), Le(1000)] | None, None),
        "photons": Parameter("photons", Annotated[float, Gt(0), Le(10**12)] | None, None),
        "bits": Parameter("bits", Annotated[int, Ge(1), Le(24)] | None, None),
    },
    "video": WINDOW_PARAMETERS,
}
"""By plugin kind, the parameters that bench itself reads. A plugin has them without declaring them.

`init_seed` seeds the method's random generators. The task parameters set noise: Gaussian (`snr` in dB, or
`sigma`), Poisson (`photons`, the expected count at y = 1) and quantization (`bits`).
"""


def _list_init_fields(class_or_instance: Any) -> list[dataclasses.Field[Any]]:
    fields = dataclasses.fields(class_or_instance) if dataclasses.is_dataclass(class_or_instance) else ()
    return [field for field in fields if field.init]


def get_parameters(kind: str, cls: type) -> dict[str, Parameter]:
    """Returns the dataclass fields of `cls`, followed by the core parameters of `kind` that it omits."""
    annotations = typing.get_type_hints(cls, include_extras=True) if dataclasses.is_dataclass(cls) else {}
    parameters = {
        field.name: Parameter(
            field.name,
            annotations[field.name],
            default=field.default_factory() if callable(field.default_factory) else field.default,
        )
        for field in _list_init_fields(cls)
    }
    core_parameters = CORE_PARAMETERS.get(kind, {})
    return parameters | {name: core_parameters[name] for name in core_parameters if name not in parameters}


def get_field_values(instance: object) -> dict[str, Any]:
    """Returns the constructor arguments of a dataclass instance, or {} for any other object."""
    return {field.name: getattr(instance, field.name) for field in _list_init_fields(instance)}


def instantiate_plugin(cls: type, values: Mapping[str, Any]) -> Any:
    """Returns an instance of `cls`, constructed from those `values` that are its dataclass fields."""
    return cls(**{field.name: values[field.name] for field in _list_init_fields(cls)})


def to_json_value(value: Any, file_hashes: Mapping[str, str] | None = None) -> Any:
    """Converts a parameter's value to a JSON value, or raises `UsageError` if its type is unsupported.

    If `file_hashes` is None (for labels and reports), every path becomes its last component. Otherwise (for a
    cell's cache key), a `File` becomes its content hash from `file_hashes`, and any other path is unchanged.
    """
    if isinstance(value, File) and file_hashes is not None:
        return {"sha256": file_hashes[str(value)]}
    if isinstance(value, PurePath):
        return value.name if file_hashes is None else str(value)
    if isinstance(value, enum.Enum):
        return to_json_value(value.value, file_hashes)
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item, file_hashes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item, file_hashes) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return to_json_value(get_field_values(value), file_hashes)
    if value is None or isinstance(value, str | int | float):
        return value
    raise UsageError(
        f"A parameter of type {type(value).__name__} cannot be stored as JSON. "
        "Use numbers, strings, lists, dictionaries or bench.File."
    )


def describe_type(annotation: Any) -> str:
    """Returns the valid values of `annotation` as a phrase, such as `an integer >= 1, or none`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        base_type, *metadata = arguments
        bounds = [
            f"{operator} {getattr(constraint, name)}"
            for item in metadata
            for constraint in getattr(item, "metadata", [item])  # a pydantic.Field has several constraints
            for name, operator in _BOUND_OPERATORS.items()
            if getattr(constraint, name, None) is not None
        ]
        title = next((item.title for item in metadata if getattr(item, "title", None)), None)
        return title or f"{describe_type(base_type)} {' and '.join(bounds)}".strip()
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(map(describe_type, arguments))
    if origin is Literal or isinstance(annotation, enum.EnumType):
        choices = [format_value(choice) for choice in arguments or to_json_value(list(annotation))]
        return choices[0] if len(choices) == 1 else f"one of {', '.join(choices)}"
    if origin in (list, tuple):
        return f"a list in brackets, each item {describe_type(arguments[0])}"
    return _TYPE_DESCRIPTIONS.get(annotation) or getattr(annotation, "__name__", str(annotation))
