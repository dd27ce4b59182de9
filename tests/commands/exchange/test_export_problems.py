"""Recomputes y from the exported arrays, with only the formulas of docs/competitors.md."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import bench
from helpers import Mixing, make_random_clip

CLIP = make_random_clip((5, 3, 7, 10))
TASKS = {
    "inpaint": "inpaint",
    "flutter": "flutter[span=2]",
    "cs": "cs[rate=0.5]",
    "superres": "superres[factor=3]",
    "sci": "sci[span=3]",
    "bayer": "sci[span=2,bayer=rggb]",
    "denoise": "denoise[snr=100]",
}


def load_problem(path):
    """Returns the variables of a problem file, with the arrays in the order (T, C, H, W)."""
    if path.suffix == ".npz":
        variables = dict(np.load(path))
    else:
        variables = {name: value for name, value in scipy.io.loadmat(path).items() if name[0] != "_"}
        assert variables["shape"].tolist() == [[7, 10, 3, 5]]
        assert {value.dtype.kind for value in variables.values()} == {"f", "U"}
    order = [variables["layout"].item().index(axis) for axis in "TCHW"]
    variables["shape"] = variables["shape"].ravel()[order]
    return {
        name: value.transpose(order) if value.ndim == 4 else value.item() if value.size == 1 else value
        for name, value in variables.items()
    }


def apply_operator(problem, x):
    if problem["operator"] == "masked_sum":
        return np.add.reduceat(problem["mask"] * x, range(0, len(x), int(problem["span"])))
    if problem["operator"] == "separable":
        return problem["left"] @ x @ problem["right"].swapaxes(2, 3)
    if problem["operator"] == "block_mean":
        factor = int(problem["factor"])
        rows, columns = (range(0, side, factor) for side in x.shape[2:])
        blocks = [[x[..., i : i + factor, j : j + factor].mean((2, 3)) for j in columns] for i in rows]
        return np.moveaxis(blocks, (0, 1), (2, 3))
    assert problem["operator"] == "identity"
    return x


@pytest.mark.parametrize("file_format", ["mat", "npz"])
def test_documented_formulas_reproduce_the_measurements_of_every_task(file_format, caplog):
    tasks = TASKS | {"approx": "approx"}
    built_in_tasks = {entry["name"] for entry in bench.plugins() if entry["kind"] == "task"}
    assert built_in_tasks <= tasks.keys()
    paths = bench.export_problems(
        output="problems", format=file_format, tasks=tasks, videos={"clip": CLIP}, seeds=3
    )
    assert paths == [Path(f"problems/{task}_clip_3.{file_format}") for task in TASKS]
    assert sorted(Path("problems").iterdir()) == sorted(paths)
    assert "approx omitted: The measurements equal the ground truth" in caplog.text
    assert "sci must be solved in independent segments of 3 frames" in caplog.text
    common_names = {"y", "sigma", "shape", "layout", "segment_length", "operator"}
    for path, (name, task) in zip(paths, TASKS.items(), strict=True):
        problem, expected = load_problem(path), bench.make_problem(task, CLIP, 3)
        assert problem.keys() - common_names <= {"mask", "span", "left", "right", "factor"}
        assert (tuple(problem["shape"]), problem["sigma"]) == (CLIP.shape, expected.sigma)
        assert problem["segment_length"] == {"sci": 3, "bayer": 2}.get(name, 5)
        np.testing.assert_array_equal(problem["y"], expected.y)
        np.testing.assert_allclose(apply_operator(problem, CLIP.frames.numpy()), problem["y"], atol=1e-4)


def test_labels_become_file_names_inside_the_output_directory():
    options = {"output": "problems", "tasks": "cs[rate=0.1]"}
    assert bench.export_problems(**options, videos={"../a b": CLIP}) == [
        Path("problems/cs-rate=0.1_a-b_0.mat")
    ]
    with pytest.raises(bench.UsageError, match="would share the file"):
        bench.export_problems(**options, videos={"a/b": CLIP, "A b": CLIP})


class Doubled(bench.MaskedSum):
    def forward(self, x):
        return 2 * super().forward(x)


class Exportable(Doubled):
    def export_arrays(self):
        return {"weights": 2 * self.mask}


@dataclass
class Doubling:
    is_exportable: bool

    def operator(self, shape, extras, generator):
        mask = CLIP.frames.new_ones(shape[0], 1, *shape[2:])
        return (Exportable if self.is_exportable else Doubled)(shape, mask)


@pytest.mark.parametrize(("task", "operator"), [(Mixing, "Blur"), (Doubling(False), "Doubled")])
def test_operator_without_its_own_export_arrays_is_rejected_before_any_file_is_written(task, operator):
    with pytest.raises(bench.UsageError, match=rf"{operator} cannot be written.*export_arrays\(\)"):
        bench.export_problems(output="problems", tasks=["inpaint", task], videos=CLIP)
    assert not Path("problems").exists()


def test_plugin_operator_exports_its_arrays():
    (path,) = bench.export_problems(output="problems", tasks=Doubling(True), videos=CLIP)
    problem = load_problem(path)
    assert problem["operator"] == "Exportable"
    np.testing.assert_allclose(problem["weights"] * CLIP.frames.numpy(), problem["y"])
