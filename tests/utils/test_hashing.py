"""Hashing the content of a directory."""

from pathlib import Path

from bench.utils.hashing import hash_file_content


def test_directory_hash_follows_symlinked_subdirectories_but_not_cycles():
    for name in ("model", "epoch1"):
        Path(name).mkdir()
    Path("model/latest").symlink_to("../epoch1")
    Path("model/parent").symlink_to("..")
    Path("epoch1/weights").write_text("1")
    digest = hash_file_content(Path("model"))
    Path("unrelated").write_text("1")
    assert hash_file_content(Path("model")) == digest
    Path("epoch1/weights").write_text("2")
    assert hash_file_content(Path("model")) != digest
