"""Escapes labels and messages, so that no output format interprets them as markup or formulas."""

import re
import unicodedata
from collections.abc import Callable
from itertools import groupby

from bench.utils.text import strip_control_characters

_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after `\\`, LaTeX would parse `[` and `*` as its arguments
    "*": "{*}",
    "]": "{]}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "§": r"\S{}",
    "¶": r"\P{}",
    "↓": r"$\downarrow$",
    "▼": r"$\bigtriangledown$",
    "≠": r"$\neq$",
    "…": r"\ldots{}",
}
_PDFLATEX_CHARACTERS = frozenset(
    "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿĆćČčĎďĚěĞğİŁłŃńŇňŐőŒœŘřŚśŞşŠšŤťŮůŰűŹźŻżŽž–—“”"
)


def escape_markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*\[\]|~$]|(?<!\w)_|_(?!\w)|^[#>+-])", r"\\\1", strip_control_characters(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def escape_latex(text: str) -> str:
    """Escapes the special characters of LaTeX in `text`.

    A character that pdfLaTeX has no font for is typeset as its code point (`U+4E2D`) by pdfLaTeX, and
    unchanged by XeLaTeX and LuaLaTeX.
    """
    parts = []
    normalized = unicodedata.normalize("NFC", strip_control_characters(text))
    for is_supported, group in groupby(normalized, _is_supported_by_pdflatex):
        characters = "".join(group)
        if is_supported:
            escaped = "".join(_LATEX_ESCAPES.get(character, character) for character in characters)
            parts.append(re.sub("-(?=-)", "-{}", escaped))  # `--` would become a dash
        else:
            code_points = " ".join(f"U+{ord(character):04X}" for character in characters)
            parts.append(rf"{{\ifdefined\Umathcode {characters}\else({code_points})\fi}}")
    return "".join(parts)


def _is_supported_by_pdflatex(character: str) -> bool:
    return character.isascii() or character in _LATEX_ESCAPES or character in _PDFLATEX_CHARACTERS


def escape_csv_field(value: object) -> object:
    """Prefixes an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def format_note(note: str, format_text: Callable[[str], str], format_code: Callable[[str], str]) -> str:
    """Applies `format_code` to each span of `note` between backticks, and `format_text` to the rest."""
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", strip_control_characters(note))
    return "".join(format_code(part) if index % 2 else format_text(part) for index, part in enumerate(parts))


def format_markdown_note(note: str) -> str:
    return format_note(note, escape_markdown, lambda code: f"`{code}`")


def format_latex_note(note: str) -> str:
    return format_note(note, escape_latex, lambda code: rf"\texttt{{{escape_latex(code)}}}")
