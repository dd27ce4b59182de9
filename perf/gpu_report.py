"""The results of gpu.py: one JSON line per measurement, and a Markdown report of them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

Row = dict[str, Any]
TORCH_FORM_SUFFIX = "-torch"
"""The suffix of the label of a method that is forced to use plain PyTorch."""


def append_result(directory: Path, part: str, table: str, row: Row) -> None:
    """Appends `row` of `table` to results.jsonl, in one write, since parts can run concurrently."""
    with (directory / "results.jsonl").open("ab", buffering=0) as stream:
        stream.write(json.dumps({"table": table, "part": part} | row).encode() + b"\n")


def read_results(directory: Path) -> dict[str, list[Row]]:
    """Returns the rows of each table. Only the latest attempt at each part counts."""
    path, rows = directory / "results.jsonl", []
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):  # the line of a part that was killed
            row = json.loads(line)
            if row["table"] == "parts":
                is_restart = row["status"] == "started"
                rows = [
                    old
                    for old in rows
                    if old["part"] != row["part"] or not (is_restart or old["table"] == "parts")
                ]
            rows.append(row)
    tables: dict[str, list[Row]] = {}
    for row in rows:
        tables.setdefault(row.pop("table"), []).append(row)
    return tables


def add_comparisons(cells: list[Row]) -> None:
    """Adds to each of `cells` its PSNR minus the CPU's, and its speedup over its plain PyTorch form."""

    def get_key(cell: Row, method: str) -> tuple[Any, ...]:
        return method, cell["task"], cell["video"], cell["shape"], cell["seed"]

    finished = [cell for cell in cells if cell["status"] == "ok"]
    cpu_cells = [cell for cell in finished if cell["part"].startswith("cpu-")]
    cpu_psnr = {get_key(cell, cell["method"]): cell["psnr"] for cell in cpu_cells}
    seconds = {get_key(cell, cell["method"]): cell["seconds"] for cell in finished}
    for cell in finished:
        key = get_key(cell, cell["method"].removesuffix(TORCH_FORM_SUFFIX))
        if key in cpu_psnr and cell not in cpu_cells:
            cell["psnr - CPU"] = cell["psnr"] - cpu_psnr[key]
        torch_seconds = seconds.get(get_key(cell, cell["method"] + TORCH_FORM_SUFFIX))
        if torch_seconds and cell not in cpu_cells:
            cell["speedup"] = torch_seconds / cell["seconds"]


def format_table(rows: list[Row]) -> str:
    """Returns `rows` as a Markdown table, without the columns that have no value."""

    def format_value(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).replace("|", "/").split())

    texts = [
        {name: format_value(value) for name, value in row.items() if value not in (None, "")} for row in rows
    ]
    columns = [
        name for name in {name: None for row in rows for name in row} if any(name in row for row in texts)
    ]
    lines = [columns, ["---"] * len(columns), *([row.get(name, "") for name in columns] for row in texts)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def write_report(directory: Path) -> str:
    """Writes report.md in `directory`, and returns its text."""
    tables = read_results(directory)
    add_comparisons(tables.get("cells", []))
    text = "\n".join(f"## {name.capitalize()}\n\n{format_table(rows)}" for name, rows in tables.items())
    (directory / "report.md").write_text(text, "utf-8")
    return text
