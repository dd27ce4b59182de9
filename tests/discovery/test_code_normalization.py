"""Comments, docstrings and formatting are not part of a cell's identity."""

import importlib
import sys
from pathlib import Path

import pytest

from bench.discovery.source_hashing import digests, import_tracking
from bench.discovery.source_hashing.code_normalization import hash_code
from bench.discovery.source_hashing.modules import find_changed_modules

SOURCE = """
class Mine:
    def reconstruct(self, problem):
        class Options:
            gain = 1.5
        x, y = problem.y, None
        try: return max(x, y) * Options.gain if f"{x:{y}}" else None
        except TypeError: pass
"""
REFORMATTED = """'Module.'
class Mine:  # A comment.
    'Class.'
    def reconstruct(self, problem):
        'Method.'
        class Options:
            'Nested class.'
            gain = 1.50
            'Attribute.'
        x, y = problem.y, None
        try:
            return max(
                x,
                y,
            ) * Options.gain if f'{x:{y}}' else None
        except TypeError:
            pass
"""
EDITED = SOURCE.replace("1.5", "2.5")


def test_hash_depends_only_on_code():
    assert hash_code(SOURCE) == hash_code(REFORMATTED) != hash_code(EDITED)


def test_hash_is_independent_of_the_python_version():
    assert hash_code(SOURCE) == "12247677d18f4dc98e935cf0"


def test_notebook_class_hash_depends_only_on_code():
    def compute_digest(source):
        exec(source, namespace := {"__name__": "__main__"})
        return digests.hash_source(namespace["Mine"]).digest

    assert compute_digest(SOURCE) == compute_digest(REFORMATTED) != compute_digest(EDITED)


def test_reformatted_plugin_file_and_dependency_are_reused(run, plugin, in_process):
    Path("dependency.py").write_text(SOURCE)
    file = plugin(header="import dependency", mine="")
    run(methods="mine", plugins=[file])
    Path("dependency.py").write_text(REFORMATTED)
    file.write_text(f"'Docstring.'\n{file.read_text()}# A comment.\n")
    assert run(methods="mine", plugins=[file], dry_run=True).reason[0] == "stored"


@pytest.mark.parametrize("is_hashed_before_edit", [False, True])
def test_reformatting_a_module_does_not_count_as_a_change(monkeypatch, tmp_path, is_hashed_before_edit):
    path = tmp_path / "reformatted.py"
    path.write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("reformatted", None)
    cls = importlib.import_module("reformatted").Mine
    if is_hashed_before_edit:
        digests.hash_source(cls)
    imported = import_tracking.ImportedModule("reformatted", str(path), SOURCE)
    entries = import_tracking.serialize_imports([imported], tmp_path)
    path.write_text(REFORMATTED)
    assert digests.hash_source(cls).modules == {"reformatted": REFORMATTED}
    assert not find_changed_modules({"reformatted": SOURCE})
    assert not import_tracking.find_changed_imports(entries, tmp_path)

    with monkeypatch.context() as patch:
        patch.delattr("bench.discovery.source_hashing.modules.hash_code")  # equal text must not be parsed
        assert not find_changed_modules({"reformatted": REFORMATTED})
    path.write_text(EDITED)
    assert find_changed_modules({"reformatted": SOURCE}) == ["reformatted"]
    assert import_tracking.find_changed_imports(entries, tmp_path) == ["reformatted"]


@pytest.mark.parametrize("pattern", digests.NUMERICAL_MODULE_PATTERNS)
def test_numerical_module_pattern_matches_a_file(pattern):
    assert list(Path(digests.__file__).parents[2].glob(pattern))
