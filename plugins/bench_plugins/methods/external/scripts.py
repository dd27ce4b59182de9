"""Finds the files that a command runs, so that editing one of them reruns its cells."""

import os
import re
import shutil
from collections import defaultdict
from pathlib import Path

SCRIPT_SUFFIXES = (".m", ".py", ".jl", ".r", ".sh", ".lua", ".js")
BINARY_SUFFIXES = (".p", ".oct", ".so", ".mex", ".mexa64", ".mexmaca64", ".mexmaci64", ".mexw64")
MAX_SEARCHED_DIRECTORIES = 5000
_SEPARATOR_PATTERN = r"""[\s'"(),;=:]+"""
_COMMENT_LINE_PATTERN = r"(?m)^\s*[#%].*"


def find_command_files(command: list[str]) -> list[Path]:
    """Returns the program, the files that its arguments name, and the scripts that those mention by name.

    A mention is a word that equals a script's name without its suffix, which covers a call in MATLAB and an
    import in Python. Scripts are searched for below the working directory, and below each directory that
    the command or a script names, or that holds a file that they name.
    """
    program = Path(shutil.which(command[0]) or command[0]).absolute()
    arguments_text = " ".join(command[1:])
    paths = _find_paths([*command[1:], *re.split(_SEPARATOR_PATTERN, arguments_text)], Path.cwd())
    if os.sep in command[0] and _read_script(program):
        paths.add(program)
    files = {program}
    indexes: dict[Path, dict[str, list[Path]]] = {}
    unread_files, names = {*filter(Path.is_file, paths)}, _list_names(arguments_text)
    while True:
        files |= unread_files
        for file in unread_files:
            text = re.sub(_COMMENT_LINE_PATTERN, "", _read_script(file))
            names |= _list_names(text)
            words = [word for word in re.split(_SEPARATOR_PATTERN, text) if "/" in word or word == ".."]
            paths |= _find_paths(words, Path.cwd()) | _find_paths(words, file.parent)
        for root in {Path.cwd(), *(path if path.is_dir() else path.parent for path in paths)}:
            if root not in indexes and (root == Path.cwd() or not _is_system_directory(root)):
                indexes[root] = _index_scripts(root)
        mentioned = {path for index in indexes.values() for name in names for path in index.get(name, ())}
        mentioned |= {path for path in paths if path.is_file() and os.access(path, os.X_OK)}
        if not (unread_files := mentioned - files):
            break
    return sorted((path for path in files if os.access(path, os.R_OK)), key=lambda path: (path.name, path))


def _list_names(text: str) -> set[str]:
    return {*re.findall(r"\w+", text), *re.findall(r"[\w-]+", text)}


def _find_paths(words: list[str], directory: Path) -> set[Path]:
    """Returns the files and directories that `words` name, relative to `directory`."""
    paths = {os.path.normpath(directory / os.path.expanduser(word)) for word in words if word}  # noqa: PTH111
    # For a string that is not a valid path, os.path returns False, but pathlib 3.12 can raise.
    return {Path(path) for path in paths if os.path.isfile(path) or os.path.isdir(path)}  # noqa: PTH112, PTH113


def _is_system_directory(directory: Path) -> bool:
    """Returns whether `directory` is one that a script names for other reasons, as in `2>/dev/null`."""
    return len(directory.parts) <= 2 and directory.name in ("", "dev", "proc", "sys", "tmp", "usr", "bin")


def _read_script(path: Path) -> str:
    """Returns the text of a readable file with a script's suffix or a shebang line, or else ""."""
    try:
        with path.open("rb") as stream:
            is_script = path.suffix.lower() in SCRIPT_SUFFIXES or stream.read(2) == b"#!"
        return path.read_text(errors="replace") if is_script else ""
    except OSError:
        return ""


def _index_scripts(root: Path) -> dict[str, list[Path]]:
    """Returns the scripts and compiled functions below `root`, by the name that other scripts call them."""
    index = defaultdict(list)
    pending_directories, visited = [root], set()
    for directory in pending_directories:  # breadth first, so that the limit omits the deepest directories
        if (target := directory.resolve()) in visited or not os.access(target, os.R_OK | os.X_OK):
            continue
        visited.add(target)
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        if directory != root and {"pyvenv.cfg", "conda-meta"} & {entry.name for entry in entries}:
            continue  # an environment of installed packages
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False) or (entry.is_symlink() and os.path.isdir(entry)):  # noqa: PTH112
                if len(pending_directories) < MAX_SEARCHED_DIRECTORIES:
                    pending_directories.append(Path(entry))
            elif entry.name.lower().endswith(SCRIPT_SUFFIXES + BINARY_SUFFIXES):
                name = entry.name.partition(".")[0]
                index[directory.name if name in ("__init__", "__main__") else name].append(Path(entry))
    return index
