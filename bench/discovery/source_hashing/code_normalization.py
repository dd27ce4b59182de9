"""Representations of code that do not depend on comments, docstrings or formatting."""

import ast
import dis
import re
from bisect import bisect_left
from functools import cache
from types import CodeType
from typing import Any

from bench.utils.hashing import hash_json

SEARCH_SPACE = "search_space"
"""The class attribute that `bench tune` reads. It does not affect a method's results, so it is not hashed."""


@cache
def hash_code(source: str) -> str:
    """Returns a hash of the syntax tree of `source` without docstrings, or of the text if it is not Python.

    Newer Python versions add fields to the nodes, which are empty unless the new syntax is used. Empty fields
    are omitted, so the hash, unlike `ast.dump`, is the same in every version. The traversal is iterative,
    since a long expression can exceed the recursion limit.
    """
    tokens: list[str] = []
    try:
        tree = ast.parse(source)
        stack: list[Any] = [_remove_search_spaces(source, tree) if SEARCH_SPACE in source else tree]
        while stack:
            node = stack.pop()
            if isinstance(node, ast.Constant | ast.MatchSingleton):
                tokens.append(ascii(node.value))
            elif isinstance(node, ast.AST):
                tokens.append(type(node).__name__)
                for name in node._fields:
                    if children := _list_significant_children(node, name):
                        tokens.append(f"{name}:{len(children)}")
                        stack += children
            else:
                tokens.append(ascii(node))
    except (SyntaxError, ValueError):
        return hash_json(source)
    return hash_json(tokens)


def _remove_search_spaces(source: str, tree: ast.Module) -> ast.Module:
    """Returns `tree` without the class attributes `SEARCH_SPACE`, unless the code in `source` uses one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            node.body = [statement for statement in node.body if not _assigns_search_space(statement)]
    is_used = any(
        SEARCH_SPACE in (getattr(node, name, None) for name in ("id", "attr", "value"))
        for node in ast.walk(tree)
    )
    return ast.parse(source) if is_used else tree


def _assigns_search_space(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name == SEARCH_SPACE
    return False


def _list_significant_children(node: ast.AST, field_name: str) -> list[Any]:
    """Returns the items of a field, without docstrings, `pass` and the empty parts of f-strings."""
    value = getattr(node, field_name)
    if not isinstance(value, list):
        return [value] if value else []
    if isinstance(node, ast.JoinedStr):  # only some Python versions emit empty parts
        return [part for part in value if part.value != ""]
    return [child for child in value if not _is_no_op(child)]


def _is_no_op(node: Any) -> bool:
    """Returns whether `node` is `pass`, or a statement that is only a constant, such as a docstring."""
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def normalize_bytecode(code: CodeType) -> tuple[Any, ...]:
    """Returns the variable names, instructions and exception table of `code`, including nested code.

    `co_code` and `co_consts` are unsuitable for a comparison: a docstring shifts the indices of the
    constants, and line breaks add NOP instructions and determine which instructions are fused.
    """
    instructions: list[tuple[dis.Instruction, str, Any]] = []
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname.replace("_BORROW", ""), instruction.argval
        if name == "STORE_NAME" and argument in ("__doc__", "__firstlineno__"):
            instructions.pop()  # also drops the preceding instruction, which loaded the stored value
        elif fused := re.fullmatch(r"(\w+_FAST)_(\w+_FAST)", name):
            pairs = zip(fused.groups(), argument, strict=True)
            instructions += [(instruction, *pair) for pair in pairs]
        elif name not in ("NOP", "EXTENDED_ARG"):
            instructions.append((instruction, name, argument))

    # Byte offsets are converted to indices of the remaining instructions.
    offsets = [instruction.offset for instruction, _, _ in instructions]
    operations = []
    for instruction, name, argument in instructions:
        if instruction.opcode in dis.hasjrel:
            argument = bisect_left(offsets, argument)
        operations.append(
            (name, normalize_bytecode(argument) if isinstance(argument, CodeType) else argument)
        )
    exception_table = tuple(
        tuple(bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target))
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        if bisect_left(offsets, entry.start) < bisect_left(offsets, entry.end)
    )
    return code.co_varnames, tuple(operations), exception_table


def list_code_objects(code: CodeType) -> list[CodeType]:
    """Returns `code` and the code of all functions and classes that are nested in it."""
    children = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [code, *(nested for child in children for nested in list_code_objects(child))]
