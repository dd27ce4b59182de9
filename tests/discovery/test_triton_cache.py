"""Triton's cached launchers are generated code, so clearing its cache must not rerun a cell."""

import pytest

from bench.discovery.source_hashing.import_tracking import is_user_code


def test_modules_in_triton_cache_are_not_user_code(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    assert not is_user_code("__triton_launcher", tmp_path / "cache/KEY/__triton_launcher.so")
    assert is_user_code("extension", tmp_path / "extension.so")
