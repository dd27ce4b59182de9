"""Tests the tables for a paper: `--cell`, `--columns datasets`, `--rename`, and their LaTeX form."""

import re
from pathlib import Path

import pytest

import bench
from report_helpers import parse_tables
from synthetic import make_grid, write_results

SCORES = {"a": (30, 0.8), "b[n=1]": (20, 0.9), "c": (10, 0.7)}


def write_scores(tasks="t", seeds=(0,), changed_cells=None):
    def get_fields(method, task, video, seed):
        psnr, ssim = SCORES[method]
        return {"psnr": psnr + 2 * (video == "w") + seed, "scores": {"ssim": ssim}, "seconds": psnr / 10}

    write_results("out", make_grid(get_fields, SCORES, tasks, "vw", seeds) | (changed_cells or {}))


def test_cell_combines_metrics_and_marks_each_separately():
    write_scores()
    assert bench.report("out", cell="psnr,ssim", format="latex", bare=True).partition("%\n")[
        0
    ].splitlines() == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r"Method & v & w & Mean & Time (s) \\",
        r"\midrule",
        r"a & \textbf{30.00}, \underline{0.800} & \textbf{32.00}, \underline{0.800} & "
        r"\textbf{31.00}, \underline{0.800} & 3.00 \\",
        r"b{[}n=1{]} & \underline{20.00}, \textbf{0.900} & \underline{22.00}, \textbf{0.900} & "
        r"\underline{21.00}, \textbf{0.900} & \underline{2.00} \\",
        r"c & 10.00, 0.700 & 12.00, 0.700 & 11.00, 0.700 & \textbf{1.00} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert "<b>31.00</b>, 0.800" in bench.report("out", cell="psnr,ssim", format="html")
    assert parse_tables(cell="psnr", metrics="parameters")[0][0][-2:] == ["Mean", "Parameters"]


def test_cell_shows_missing_results_once():
    write_scores(
        seeds=(0, 1),
        changed_cells=dict.fromkeys([("c", "t", "v", 1), ("c", "t", "w", 0), ("c", "t", "w", 1)]),
    )
    (table,) = parse_tables(cell="psnr,ssim")
    assert table[3][2:] == ["10.00, 0.700 (1 of 2 seeds)", "not run", *["on 1 of 2 videos"] * 2]


def test_latex_has_distinct_labels_and_names_each_task_once():
    write_scores(tasks=["first", "second"])
    latex = bench.report("out", format="latex")
    assert re.findall(r"\\label\{(.*)\}", latex) == [
        "tab:synthetic-psnr",
        "tab:synthetic-peak-memory-mb",
        "tab:synthetic-seconds",
    ]
    bare = bench.report("out", format="latex", bare=True)
    assert re.findall(r"^(\w*) & ", bare, re.M) == ["Task", "first", "", "", "second", "", ""]
    assert "Task: second." in bench.report("out", format="latex", tasks="second")


def test_rename_changes_labels_in_tables_and_notes():
    write_scores()
    (table,) = parse_tables(cell="psnr", rename=["b=Ours, large", "v=V", "t=Inpainting"], methods="b")
    assert [row[:3] for row in table] == [
        ["Task", "Method", "V"],
        ["Inpainting", "Ours, large[n=1]", "<strong>20.00</strong>"],
    ]
    assert parse_tables(rename="b[n=1]=x=1")[0][2][1] == "x=1"
    assert "; V, w: 4 frames" in bench.report("out", rename={"v": "V"})


def test_dataset_mean_needs_every_video_of_the_dataset():
    datasets = {"10": "d", "20": "d", "30": "e", "50": "e", "90": None}
    cells = make_grid(
        lambda m, t, video, s: {"psnr": int(video), "dataset": datasets[video]}, "ab", "t", datasets, [0]
    )
    write_results("out", cells | {("b", "t", "50", 0): {"status": "failed", "dataset": "e"}})
    (table,) = parse_tables(columns="datasets", metrics="psnr")
    assert [[re.sub("</?strong>", "", text) for text in row[1:]] for row in table] == [
        ["Method", "d", "e", "90", "Mean", "Rank"],
        ["a", "15.00", "40.00", "90.00", "40.00", "1"],
        ["b", "15.00", "on 1 of 2 videos", "90.00", "on 4 of 5 videos", "unranked"],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bare": True}, "--bare requires --format latex"),
        ({"cell": "psnr,sim"}, "Did you mean 'ssim'"),
        ({"cell": "psnr", "columns": "metrics"}, "--columns metrics"),
        ({"columns": "datasets"}, "requires a data set"),
        ({"rename": "a"}, "OLD=NEW"),
        ({"rename": "z=a"}, "Unknown name in --rename 'z'"),
        ({"rename": "a=c"}, "'a' and 'c' the same name"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    write_scores()
    with pytest.raises(bench.UsageError, match=message):
        bench.report("out", **options)


def test_export_writes_its_output_file():
    write_scores()
    assert bench.export("out", output="new/all.csv") == Path("new/all.csv").read_text()
