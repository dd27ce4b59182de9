"""Parsing and formatting of labels, such as `joint[steps=10]`, and of parameter values."""

import json
import re
import tomllib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_KEYWORD_VALUES = {"none": None, "null": None, "true": True, "false": False}


def parse_value(text: str) -> Any:
    """Parses a TOML value, `none`, a ratio such as `25/255`, or a bracketed list of unquoted items.

    Other text stays a string.
    """
    text = text.strip()
    if ratio := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) */ *([1-9][0-9]*)", text):
        return float(ratio[1]) / float(ratio[2])
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [parse_value(item) for item in split_list(text[1:-1])]
        return text


def format_value(value: Any) -> str:
    """Formats a parameter value as it appears in a label: `2` for 2.0, `25/255`, `none`, `true`, `[1,2]`."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_value, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    # An 8-bit intensity, such as a noise level, is written as n/255. Multiples of 17/255 are excluded,
    # because they are simpler fractions, such as 0.2 and 1/3.
    if (
        isinstance(value, float)
        and 0 < value < 1
        and (level := round(255 * value)) % 17
        and level / 255 == value
    ):
        return f"{level}/255"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return json.dumps(value) if isinstance(value, dict) else str(value)


def split_list(text: str) -> list[str]:
    """Splits `text` at the commas outside brackets, and returns the non-empty items, stripped."""
    items, depth = [""], 0
    for character in text:
        depth = max(0, depth + {"[": 1, "]": -1}.get(character, 0))
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


@dataclass(frozen=True)
class ParsedLabel:
    """The parts of a label such as `joint[steps=10] #2`."""

    name: str
    settings: dict[str, str]
    """The unparsed value of each parameter in the brackets."""
    version: str = ""
    """The suffix, such as ` #2`, that numbers runs of one label with different code, parameters or data."""

    def __str__(self) -> str:
        settings = ",".join(f"{name}={value}" for name, value in self.settings.items())
        return self.name + (f"[{settings}]" if settings else "") + self.version

    def format_without(self, parameter: str) -> str:
        """Returns the label without `parameter`, which is the same for all labels of a sweep over it."""
        settings = {name: value for name, value in self.settings.items() if name != parameter}
        return str(ParsedLabel(self.name, settings, self.version))

    def format_with(self, parameter: str, value: str) -> str:
        """Returns the label with `parameter` set to `value`."""
        return str(ParsedLabel(self.name, self.settings | {parameter: value}, self.version))


@lru_cache(maxsize=4096)
def parse_label(label: str) -> ParsedLabel:
    """Parses a label that a user typed or that a record stores.

    Consecutive brackets are merged, so `a[x=1][y=2]` equals `a[x=1,y=2]`, and `a[]` equals `a`. Brackets with
    other content, as in the label of the file `take [2].mp4`, are part of the name.
    """
    text = re.sub(r" #\d+$", "", label)
    match = re.fullmatch(r"(.*?)\[([\s,]*(?:[\w-]+\s*=.*)?)\]", text, re.DOTALL)
    name, bracket_text = match.groups() if match else (text, "")
    settings = {}
    for item in split_list(re.sub(r"\]\[(?=\w+=)", ",", bracket_text)):
        if "=" in item:
            parameter, value = item.split("=", 1)
            settings[parameter] = value
        else:  # the previous value contains a comma
            settings[parameter] += f",{item}"
    return ParsedLabel(name, settings, label[len(text) :])


def get_label_name(label: str) -> str:
    """Returns the text before a label's settings: `joint` for `joint[steps=10]`.

    A label without settings is returned whole, including a suffix such as ` #1`, which may be part of a name.
    """
    parsed = parse_label(label)
    return parsed.name if parsed.settings else parsed.name + parsed.version
