"""An interrupted reconstruction resumes from its checkpoints, and never uses an invalid one."""

import errno
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from bench.commands.reconstruct import checkpoints, solver
from bench.discovery.source_hashing.import_tracking import ImportedModule
from bench.execution.dispatch import InProcessExecutor
from clips import make_frames
from reconstruct_helpers import make_random_mask, reconstruct

FRAMES, MASK, TILE_COUNT = make_frames(4, 16, 16), make_random_mask(4, 16, 16), 4
WORK_DIRECTORY = Path(".out.npy.partial")
SOLVED_TILES = []


@dataclass(frozen=True)
class NoisyMethod:
    scale: float = 0.1

    def reconstruct(self, problem):
        if Path("interrupt").exists() and len(SOLVED_TILES) == 2:
            raise KeyboardInterrupt
        SOLVED_TILES.append(problem)
        return problem.y + self.scale * torch.rand(problem.y.shape, generator=problem.generator)


@pytest.fixture(autouse=True)
def _run_in_process(monkeypatch):
    """Unlike --debug, this writes checkpoints."""
    monkeypatch.setattr(solver, "SessionExecutor", lambda hardware, *_: InProcessExecutor(hardware))


def count_solved_tiles(output="out.npy", **options):
    SOLVED_TILES.clear()
    defaults = {"measurements": FRAMES, "mask": MASK, "method": NoisyMethod, "piece": "1x16x16", "threads": 1}
    reconstruct(output=output, **defaults | {"debug": False} | options)
    return len(SOLVED_TILES)


def interrupt_after_two_tiles(output="out.npy", **options):
    Path("interrupt").touch()
    with pytest.raises(KeyboardInterrupt):
        count_solved_tiles(output, **options)
    Path("interrupt").unlink()


def read_output(path):
    return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


@pytest.mark.parametrize("name", ["out.npy", "out.mp4", "new/out", "existing"])
def test_resumed_output_is_identical_and_checkpoints_are_removed(name, caplog):
    Path("existing").mkdir()
    interrupt_after_two_tiles(name)
    assert "2 solved tile(s) are kept" in caplog.text
    assert count_solved_tiles(name) == TILE_COUNT - 2
    assert not list(Path().rglob(".*"))
    assert count_solved_tiles(f"expected/{name}") == TILE_COUNT
    assert read_output(Path(name)) == read_output(Path("expected", name))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"measurements": FRAMES // 2}, "measurements"),
        ({"start": 1, "frames": 3}, "measurements, mask"),
        ({"mask": ~MASK}, "measurements, mask"),
        ({"sigma": 0.1}, "--sigma"),
        ({"seed": 1}, "--seed"),
        ({"threads": 2}, "--threads"),
        ({"set": "noisy-method.scale=0.2"}, "parameters"),
    ],
)
def test_changed_input_or_option_invalidates_checkpoints(options, cause, caplog):
    interrupt_after_two_tiles()
    assert count_solved_tiles(**options) == options.get("frames", TILE_COUNT)
    assert f"changes in: {cause}." in caplog.text


def test_changed_method_source_invalidates_checkpoints(plugin, caplog):
    body = """
        if Path("interrupt").exists() and len(list(Path().glob(".*/tile-*"))) == 2:
            raise KeyboardInterrupt
        x = 0 * x + {}
    """
    interrupt_after_two_tiles(method="constant", plugins=plugin(constant=body.format(0.25)))
    count_solved_tiles(method="constant", plugins=plugin(constant=body.format(0.5)))
    assert (np.load("out.npy") == 0.5).all()
    assert "changes in: method." in caplog.text


def test_changed_run_time_import_invalidates_checkpoints(monkeypatch, caplog):
    path = Path("filters.py").absolute()
    path.write_text("SIZE = 1")
    imports = checkpoints.serialize_imports(
        [ImportedModule("filters", str(path), "SIZE = 1")], Path(__file__).parent
    )
    monkeypatch.setattr(checkpoints, "serialize_imports", lambda *_: imports)
    interrupt_after_two_tiles()
    path.write_text("SIZE = 22")
    assert count_solved_tiles() == TILE_COUNT
    assert "changes in: filters." in caplog.text


def test_run_with_other_options_preserves_checkpoints():
    interrupt_after_two_tiles()
    interrupt_after_two_tiles(seed=1)
    assert count_solved_tiles() == TILE_COUNT - 2


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-999] + b"1234" + data[-995:]]
)
def test_damaged_checkpoint_is_recomputed(corrupt, caplog):
    interrupt_after_two_tiles()
    (path,) = WORK_DIRECTORY.glob("tile-1-*")
    path.write_bytes(corrupt(path.read_bytes()))
    (WORK_DIRECTORY / "output").mkdir()  # as SIGKILL leaves it
    (WORK_DIRECTORY / "output" / "video.npy").touch()
    assert count_solved_tiles() == TILE_COUNT - 1
    assert "checkpoint of tile 2 is damaged" in caplog.text


def test_run_resumes_after_a_full_disk(monkeypatch):
    def save_until_full(*arguments, save=np.savez, **arrays):
        if len(SOLVED_TILES) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(*arguments, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", save_until_full)
        with pytest.raises(bench.UsageError, match="No space left"):
            count_solved_tiles()
    assert count_solved_tiles() == TILE_COUNT - 2


def test_checkpoints_leave_disk_space_for_the_output(monkeypatch, caplog):
    usage = shutil.disk_usage(".")._replace(free=4 * FRAMES.size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert count_solved_tiles() == TILE_COUNT
    assert caplog.text.count("No further checkpoints are saved") == 1


def test_second_run_on_the_same_output_is_rejected():
    class StartsSecondRun:
        def reconstruct(self, problem):
            with pytest.raises(bench.UsageError, match="Another bench reconstruct"):
                reconstruct(FRAMES, "out.npy", sigma=0)
            return problem.y

    assert reconstruct(FRAMES, "out.npy", method=StartsSecondRun).exists()


def test_tiles_are_read_only_shortly_before_they_are_solved(monkeypatch):
    from bench.commands.reconstruct import pipeline

    def iterate_and_check(*arguments, iterate_tiles=pipeline.iterate_tiles):
        for tile in iterate_tiles(*arguments):
            assert tile.index - len(SOLVED_TILES) < solver.MAX_PENDING_TILES_PER_JOB
            yield tile

    monkeypatch.setattr(pipeline, "iterate_tiles", iterate_and_check)
    assert count_solved_tiles() == TILE_COUNT
