"""Tests the rows of published results, and the reader of their CSV files."""

import tomllib
from pathlib import Path

import pytest

import bench
import bench_plugins
from report_helpers import get_reports, parse_tables
from synthetic import CI_RESULTS, make_grid, write_results

HEADER = "method,task,video,psnr,source\n"
QUOTED = HEADER + "Best,t,v,40.25,Lee 2020\nBest,t,w,41.75,Lee 2020\nHalf,t,v,50.5,Kim 2021\n"


def write_measured(**options):
    write_results(
        "out", make_grid(lambda method, *rest: {"a": 20, "b": 30}[method], "ab", "t", "vw", [0]), **options
    )


def write_csv(content):
    Path("p.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return "p.csv"


def test_published_rows_are_marked_and_cited_but_not_compared():
    write_measured()
    options = {"published": write_csv(QUOTED), "metrics": "psnr"}
    assert [row[1:] for row in parse_tables(**options)[0][1:]] == [
        ["a", "20.00", "20.00", "20.00", "2"],
        ["b", *["<strong>30.00</strong>"] * 3, "1"],
        ["Best (published)", "40.25", "41.75", "41.00", "–"],
        ["Half (published)", "50.5", "–", "on 1 of 2 videos", "–"],
    ]
    for report in get_reports(**options):
        assert "Best (published)" in report
        assert "Source of Best: Lee 2020." in report
    assert r"Best (published) & 40.25 & 41.75 & 41.00" in bench.report("out", format="latex", **options)
    assert parse_tables(columns="methods", **options)[0][1][-2:] == ["40.25", "50.5"]


def test_published_mean_covers_the_videos_of_the_measured_means():
    write_results("out", {("a", "t", "v", 0): 20, ("a", "t", "w", 0): None})
    assert parse_tables(published=write_csv(QUOTED))[0][2][2:5] == ["40.25", "41.75", "40.25"]


def test_dataset_mean_is_shown_only_for_the_whole_dataset():
    write_results(
        "out", make_grid(lambda m, t, video, s: {"dataset": "d" if video != "x" else None}, videos="vwx")
    )
    path = write_csv("method,task,video,dataset,psnr,source\nP,t,,d,30.0,s\nP,t,x,,36.0,s\n")
    assert parse_tables(published=path, columns="datasets")[0][-1][2:5] == ["30.0", "36.0", "32.0"]
    assert parse_tables(published=path, columns="datasets", videos="v,x")[0][-1][2:5] == [
        "–",
        "36.0",
        "on 1 of 2 videos",
    ]


def test_suite_rows_are_the_default_and_can_be_selected_renamed_or_omitted():
    write_measured(published=QUOTED)

    def get_methods(**options):
        return [row[1] for row in parse_tables(**options)[0][1:]]

    assert get_methods() == ["a", "b", "Best (published)", "Half (published)"]
    assert get_methods(methods="b,half", rename=["Half=H", "t=T", "v=V"]) == ["b", "H (published)"]
    assert get_methods(published="none") == ["a", "b"]
    assert "published" not in bench.export("out")


def test_suite_rows_apply_only_to_the_cells_that_were_run_with_them():
    write_results("out", {("a", "t", "v", 0): 20}, published=QUOTED)
    write_results("out", {("a", "t", "w", 0): 20})
    assert parse_tables()[0][2][1:5] == ["Best (published)", "40.25", "–", "on 1 of 2 videos"]


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffMethod , Task, Video , PSNR (dB), Source,\r\n,,,,,\r\nZoë, T, V , 40.5 , "Lee, 2020",\r\n\r\n',
        "sep=;\r\nmethod;task;video;psnr;ssim;source\r\nZoë;t;v;40,5;-;Lee, 2020\r\n".encode("cp1252"),
        "method\ttask\tvideo\tpsnr\tsource\ttrained\rZoë\tt\tv\t40.5\tLee, 2020\tyes".encode("utf-16"),
    ],
)
def test_spreadsheet_dialects_are_read(content, caplog):
    write_measured()
    assert parse_tables(published=write_csv(content))[0][-1][1:3] == ["Zoë (published)", "40.5"]
    assert "Source of Zoë: Lee, 2020." in bench.report("out", published="p.csv")
    assert not caplog.text


def test_rows_and_columns_that_match_nothing_are_reported(caplog):
    write_measured()
    path = write_csv("method,task,video,psnr,psrn,source\nP,t,v,1,1,s\nP,t,typo,1,,s\nP,t,w,1,,s\n")
    bench.report("out", published=path, videos="v")
    assert "1 of the 3 rows of 'p.csv' are not shown" in caplog.text
    assert "t / typo (line 3)" in caplog.text
    assert "columns of 'p.csv' are not shown: psrn." in caplog.text
    assert "no value" not in caplog.text
    bench.report("out", published=path, cell="psnr_frames,ssim")
    assert "no value of psnr_frames" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (b"PK\x03\x04", "Save them as CSV"),
        ("method,video,psnr\nP,v,1", "needs the columns"),
        (HEADER, "contains no numbers"),
        (HEADER + "P,t,v,30,", "Line 2 of 'p.csv' has no source"),
        (HEADER + "P,t,v,30 ± 1,s", "expected a number for psnr"),
        (HEADER + "P,t,v,30,Lee, 2020", "more fields than the header"),
        (HEADER + "P,t,v,30,s\nP,t,V,31,s", "Line 3 .* repeats P / t / v of line 2"),
    ],
)
def test_invalid_file_is_rejected(content, message):
    write_measured()
    with pytest.raises(bench.UsageError, match=message):
        bench.report("out", published=write_csv(content))


@pytest.mark.parametrize(("suite", "expected"), [("paper", "35.8"), ("paper-dip", "31.5"), ("sci", "33.25")])
def test_every_row_of_a_builtin_suite_matches_its_cells(suite, expected, caplog):
    suite_path = bench_plugins.bench_suites()[suite]
    path = suite_path.with_name(tomllib.loads(suite_path.read_text())["published"])
    assert expected in bench.report(
        CI_RESULTS.parent / "paper" / suite, published=path, format="latex", bare=True
    )
    assert not caplog.text
