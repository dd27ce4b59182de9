"""Tests the content of charts and similarity figures, and the files of `bench.save_figures`."""

import io
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor
from scipy.spatial.distance import cdist

import bench
from bench.reporting.figures import save
from bench.reporting.figures.charts import Point, split_omitted
from bench.reporting.figures.drawing import draw_chart
from bench.reporting.figures.frames import make_blocks
from bench.reporting.figures.palette import COLORS, get_color
from bench.reporting.figures.rendering import render_figure
from bench.reporting.figures.scenes import find_scenes
from bench.reporting.figures.similarity import compute_similarities, find_scenes_with_codes
from bench.reporting.figures.sweeps import make_sweep_charts
from bench.reporting.figures.time_charts import find_pareto_front, make_convergence_charts, make_pareto_charts
from bench.reporting.metric_columns import PSNR
from bench.reporting.selection import select_results
from synthetic import CI_RESULTS, SPECIAL_LABELS, make_grid, write_results

SECOND_MACHINE = {"machine": {"cpu": "Second"}}


def make_selection(cells, **options):
    return select_results(bench.load(write_results("out", cells, **options)))


def get_curves(chart):
    return {series.label: [(p.x, p.y, p.std) for p in series.points] for series in chart.series}


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1), st.booleans())
def test_pareto_front_contains_exactly_the_nondominated_points(pairs, higher_is_better):
    sign = 1 if higher_is_better else -1
    nondominated = {
        p for p in pairs if not any(q != p and q[0] <= p[0] and sign * q[1] >= sign * p[1] for q in pairs)
    }
    assert [(p.x, p.y) for p in find_pareto_front([Point(*p) for p in pairs], higher_is_better)] == sorted(
        nondominated
    )


def test_method_with_missing_cells_is_not_on_the_pareto_front():
    costs = {"fast": (1, 20), "slow": (9, 30), "dominated": (5, 15), "partial": (2, 40)}
    cells = make_grid(lambda method, *rest: dict(zip(("seconds", "psnr"), costs[method], strict=True)), costs)
    (chart,) = make_pareto_charts(make_selection(cells | {("partial", "t", "v", 1): {"status": "timeout"}}))
    assert [(point.x, point.y) for point in chart.pareto_front] == [(1, 20), (9, 30)]
    assert [series.label for series in chart.series if not series.points[0].is_complete] == ["partial"]


def test_convergence_curve_is_the_stored_progress_and_the_final_score():
    results = bench.load(CI_RESULTS)
    chart = next(
        chart
        for chart in make_convergence_charts(select_results(results))
        if chart.title == "cs / bunny / seed 0"
    )
    record = results.record("joint", "cs", "bunny", 0)
    expected = [*record["progress"], [record["readings"]["seconds"], record["scores"]["psnr"]]]
    assert [[x, y] for x, y, _ in get_curves(chart)["joint ‡"]] == expected


@pytest.mark.parametrize("kind", ["methods", "tasks", "videos"])
def test_any_swept_parameter_gives_a_curve_with_error_bars(kind):
    scores = {"x[n=16]": 30, "x[n=1]": 10, "x[n=4]": 20}
    cells = make_grid(lambda *key: sum(scores.get(k, 0) for k in key[:3]) + 2 * key[3], **{kind: scores})
    (chart,) = make_sweep_charts(make_selection(cells))
    (curve,) = get_curves(chart).values()
    assert np.allclose(curve, [(1, 11, 2**0.5), (4, 21, 2**0.5), (16, 31, 2**0.5)])
    assert (chart.x_title, chart.has_log_x) == ("n", True)


def test_sweep_shows_missing_points_text_values_and_unswept_methods():
    scores = {"a[n=none]": 30, "a[n=2]": None, "a[n=1]": 10, "plain": 25}
    (chart,) = make_sweep_charts(make_selection(make_grid(lambda method, *rest: scores[method], scores)))
    assert list(chart.x_ticks.values()) == ["1", "2", "none"]
    assert [math.isnan(y) for _, y, _ in get_curves(chart)["a"]] == [False, True, False]
    assert [(series.label, series.points[0].y) for series in chart.series if series.is_horizontal_line] == [
        ("plain", 25)
    ]
    assert "Not shown: a at n=2 (not run)." in chart.notes


@pytest.mark.parametrize("kind", ["method", "task", "video"])
def test_sweep_mean_covers_the_same_videos_at_every_point(kind):
    cells = {}
    for method in "ab":
        for video, score in (("u", 10), ("v", 20), ("w", 90)):
            for value in (1, 2):
                labels = {"method": method, "task": "t", "video": video}
                labels[kind] += f"[n={value}]"
                is_missing = (method, video, value) == ("b", "u", 2) or (
                    video == "w" and (value == 2 or kind == "method")
                )
                cells[*labels.values(), 0] = None if is_missing else score + value
    chart = make_sweep_charts(make_selection(cells))[0]
    assert chart.title == "t / mean over videos: psnr by n"
    assert "Each point is the mean over u, v." in chart.notes
    scores = [[point.y for point in series.points] for series in chart.series]
    assert np.array_equal(scores, [[16, 17], [16, math.nan]], equal_nan=True)


def test_sweep_has_a_mean_for_each_dataset():
    def get_fields(method, task, video, seed):
        return {"psnr": int(video), "dataset": "low" if int(video) < 20 else "high"}

    cells = make_grid(get_fields, ["a[n=1]", "a[n=2]"], videos=["10", "12", "30", "40"], seeds=[0])
    charts = make_sweep_charts(make_selection(cells))
    assert [(chart.title.partition(":")[0], chart.series[0].points[0].y) for chart in charts[:4]] == [
        ("t / mean over videos", 23),
        ("t / mean over low", 11),
        ("t / mean over high", 35),
        ("t / 10", 10),
    ]


def test_similarities_agree_with_scipy():
    (scene,) = find_scenes_with_codes(make_selection(make_grid(lambda *key: 20), store_arrays=True))
    results = bench.load("out")
    arrays = results.truth(), results.measurements(), results.extras(seed=0)["codes"]
    for (_, matrix, _), array in zip(compute_similarities(scene)[0], arrays, strict=True):
        assert np.allclose(matrix, 1 - cdist(*[array.reshape(4, -1)] * 2, "cosine"))


def test_single_frame_clip_has_no_similarity_figure():
    selection = make_selection(make_grid(lambda *key: 20), shape=(1, 1, 16, 16), store_arrays=True)
    assert (len(find_scenes(selection.rows, PSNR, "codes")), find_scenes_with_codes(selection)) == (1, [])


def test_figures_stay_inside_the_output_directory_for_any_label(monkeypatch):
    monkeypatch.setattr(save, "DPI", 50)

    def get_fields(method, *rest):
        return {"progress": [], "extra_arrays": ["codes"] if method == SPECIAL_LABELS[1] else []}

    cells = make_grid(get_fields, SPECIAL_LABELS, ["../../t"], ["../V", "../v"], [0])
    paths = bench.save_figures(write_results("out", cells, store_arrays=True), output="a/figures")
    stems = ["pareto-t-4-frames-16x16-gray"]
    stems += ["frames-t-v-seed-0", "frames-t-v-seed-0-2", "comparison-t"]
    stems += ["similarity-t-v-seed-0", "similarity-t-v-seed-0-2"]
    assert [path.name for path in paths] == [
        *(stem + suffix for stem in stems for suffix in (".pdf", ".png")),
        "captions.md",
    ]
    assert {path for path in Path().rglob("*.*") if path.parts[0] != "out"} == set(paths)
    for pdf, png in zip(paths[::2], paths[1::2], strict=False):
        assert pdf.read_bytes().startswith(b"%PDF")
        assert b"/Type3" not in pdf.read_bytes()
        assert np.asarray(Image.open(png).convert("L")).std() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frames": "0,4"}, "0 to 3"),
        ({"frames": "first"}, "integers"),
        ({"crop": "1,2"}, "LEFT,TOP,SIDE"),
        ({"crop": (10, 0, 8)}, "16 wide"),
        ({"crop": (0, 0, 0)}, "16 wide"),
        ({"crop": "w=0,0,4"}, "Unknown video in --crop 'w'"),
        ({}, "the limit is 2"),
    ],
)
def test_invalid_options_are_rejected_before_any_file_is_written(options, message, monkeypatch):
    monkeypatch.setattr(save, "MAX_FIGURES", 2)
    with pytest.raises(bench.UsageError, match=message):
        bench.save_figures(
            write_results("out", make_grid(lambda *key: 20), store_arrays=True), output="new", **options
        )
    assert not Path("new").exists()


def test_frames_map_to_their_measurement_when_the_last_span_is_shorter():
    cells = make_grid(lambda *key: {"task_params": {"span": 4}})
    (scene,) = find_scenes(make_selection(cells, shape=(6, 1, 16, 16), store_arrays=True).rows, PSNR)
    y = np.arange(2.0).repeat(256).reshape(2, 1, 16, 16)
    np.save(Path("out", scene.rows[0].record.arrays["measurements"]), y)
    assert scene.make_measurement_images(range(6))[0].mean((1, 2, 3)).tolist() == [0, 0, 0, 0, 1, 1]


def test_tick_labels_have_no_offset():
    (chart,) = make_pareto_charts(
        make_selection(make_grid(lambda method, *rest: 30.12 + ord(method) / 1e5, "ab"))
    )
    (svg,) = render_figure(lambda: draw_chart(chart), "svg")
    assert svg.count(b">30.12") > 2


def test_charts_name_their_machine_and_the_reason_for_omissions():
    cells = make_grid(lambda *key: 20, "abc", "st", "vw", [0]) | make_grid(
        lambda *key: None, "abc", "u", "v", [0]
    )
    cells |= dict.fromkeys([("c", "s", "w", 0), ("b", "t", "v", 0), ("c", "t", "w", 0)], SECOND_MACHINE)
    (first, _, single), omissions = split_omitted(make_pareto_charts(make_selection(cells)))
    assert "Not shown: c (w: ran on another machine)." in first.notes
    assert (len(first.pareto_front), len(single.series), single.pareto_front) == (1, 1, [])
    assert single.title == "s: 4 frames, 16x16 gray on Second, 2 threads"
    assert [note.rpartition(": ")[2] for note in omissions] == [
        "no cell has a result.",
        "no method has time and psnr for each of v, w.",
    ]


def test_figures_and_captions_follow_the_primary_metric():
    scores = {
        "a[n=1]": {"psnr": 30, "scores": {"ssim": 0.5}},
        "a[n=2]": {"psnr": 20, "scores": {"ssim": 0.9}},
    }
    selection = make_selection(
        make_grid(lambda method, *rest: scores[method], scores), store_arrays=True, primary_metric="ssim"
    )
    assert [chart.y_title for chart in (*make_pareto_charts(selection), *make_sweep_charts(selection))] == [
        "SSIM",
        "SSIM",
    ]
    (scene,) = find_scenes(selection.rows, selection.ranking_metric)
    assert list(map(scene.format_caption, scene.rows)) == [
        ("a[n=2]", "0.900 SSIM"),
        ("a[n=1]", "0.500 SSIM"),
    ]


def test_constant_frames_do_not_set_scales_or_default_frames():
    fields = {"constant_frames": [0, 1, 2], "frame_mse": [0, 0, 0, 0.04**2]}
    (scene,) = find_scenes_with_codes(make_selection(make_grid(lambda *key: fields), store_arrays=True))
    assert scene.error_scale == 0.1
    assert all(np.isfinite(matrix).sum() == 1 for _, matrix, _ in compute_similarities(scene)[0])
    assert [block.frame for block in make_blocks(scene, None, None)] == [3]


def count_marker_pixels(methods):
    """Draws `methods` at one point, and returns the number of pixels of each one's color."""
    (chart,) = make_pareto_charts(make_selection(make_grid(lambda *key: 20, methods, seeds=[0])))

    def draw_without_legend():
        figure = draw_chart(chart)
        figure.legends[0].remove()
        return figure

    pixels = np.asarray(Image.open(io.BytesIO(render_figure(draw_without_legend, "png")[0])).convert("RGB"))
    return [(pixels == ImageColor.getrgb(get_color(method))).all(2).sum() for method in methods]


def test_coincident_markers_stay_visible():
    assert min(count_marker_pixels(["joint", "joint-lowrank", "hybrid", "tval3d"])) > 50


def test_color_depends_only_on_the_label():
    colors = []
    for directory, methods in (("first", ["a", "b", "joint"]), ("second", ["joint[init_seed=1] #2"])):
        write_results(directory, make_grid(lambda *key: 20, methods))
        (chart,) = make_pareto_charts(select_results(bench.load(directory)))
        colors.append(draw_chart(chart).legends[0].legend_handles[len(methods) - 1].get_color())
    assert colors[0] == colors[1]


def test_builtin_methods_have_distinct_colors():
    methods = ["tval3d", "deep-decoder-up", "deep-decoder-op", "joint", "joint-lowrank", "hybrid"]
    methods += ["video-dip", "latent", "gap-tv", "backprojection"]
    assert len(set(map(get_color, methods)) & set(COLORS[:12])) == len(methods)


def test_legend_keeps_a_label_that_starts_with_an_underscore():
    (chart,) = make_pareto_charts(make_selection(make_grid(lambda *key: 20, ["_private"])))
    assert [text.get_text() for text in draw_chart(chart).legends[0].get_texts()] == ["_private"]
