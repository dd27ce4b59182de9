"""The result files of perf/gpu.py."""

from pathlib import Path

from gpu_report import add_comparisons, append_result, read_results, write_report


def test_only_the_latest_attempt_at_a_part_is_reported():
    for part, table, row in (
        ("steps", "parts", {"status": "started"}),
        ("steps", "steps", {"speedup": 1.0}),
        ("steps", "parts", {"status": "timeout"}),
        ("tests", "parts", {"status": "started"}),
        ("steps", "parts", {"status": "started"}),
        ("steps", "steps", {"speedup": 3.0, "target": None}),
        ("steps", "parts", {"status": "ok"}),
    ):
        append_result(Path(), part, table, row)
    with Path("results.jsonl").open("a") as stream:
        stream.write('{"table": "ste')
    assert read_results(Path())["parts"] == [
        {"part": "tests", "status": "started"},
        {"part": "steps", "status": "ok"},
    ]
    assert "| part | speedup |\n| --- | --- |\n| steps | 3 |\n" in write_report(Path())


def test_cells_are_compared_with_the_cpu_and_the_torch_form():
    problem = {"task": "sci", "video": "clip", "shape": "8x1x4x4", "seed": 0, "status": "ok"}
    cells = [
        problem | {"part": part, "method": method, "psnr": psnr, "seconds": seconds}
        for part, method, psnr, seconds in (
            ("hybrid", "hybrid", 30.25, 0.5),
            ("hybrid", "hybrid-torch", 29.5, 10),
            ("cpu-sci", "hybrid", 30, 40),
        )
    ]
    add_comparisons(cells)
    comparisons = [(cell.get("psnr - CPU"), cell.get("speedup")) for cell in cells]
    assert comparisons == [(0.25, 20), (-0.5, None), (None, None)]
