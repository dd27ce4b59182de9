"""Renders the result of `bench compare` as a terminal table, Markdown or JUnit XML.

A `Finding` is the verdict, such as `regression`, on one metric of one method, task and video.
"""

from collections import Counter
from xml.etree import ElementTree

from bench.gate.comparison import Comparison, Finding
from bench.reporting import notes
from bench.reporting.metric_columns import PSNR, PSNR_FRAMES, SSIM
from bench.reporting.tables.model import Table, TableCell
from bench.reporting.tables.render import RENDERERS
from bench.utils.names import resolve_name
from bench.utils.text import strip_control_characters

_UNITS = {
    "psnr": " dB",
    "psnr_frames": " dB",
    "time": " s",
    "memory": " MB",
    "setup_time": " s",
    "setup_memory": " MB",
}
_JUNIT_TAGS = {"regression": "failure", "excluded": "skipped"}


def render_comparison(comparison: Comparison, format: str = "table") -> str:
    """Returns `comparison` in the format `table`, `markdown` or `junit`. Only JUnit lists every finding."""
    format = resolve_name("format", format, ("table", "markdown", "junit"))
    if format == "junit":
        return _render_junit(comparison)
    regressions, improvements, additions = groups = [
        [finding for finding in comparison.findings if finding.verdict == verdict]
        for verdict in ("regression", "improvement", "new")
    ]
    shown_metrics = {finding.metric for group in groups for finding in group}
    shown_scores = [metric for metric in (PSNR, PSNR_FRAMES, SSIM) if metric.column in shown_metrics]
    table = Table(
        title=f"{'Passed' if comparison.passed else 'Failed'}: {len(regressions)} worse, "
        f"{len(improvements)} better, {len(additions)} new, on {comparison.paired_cell_count} paired cells",
        header=["Verdict", "Method", "Task", "Video", "Metric", "Change", "Baseline", "New"],
        row_groups=[list(map(_make_row, group)) for group in groups if group],
        notes=notes.describe_values(comparison.new_rows, shown_scores) + comparison.notes,
        label_column_count=6,
    )
    return RENDERERS[format]([table], [])


def _format_values(finding: Finding) -> list[str]:
    """Returns the baseline value and the new value, with their unit."""
    unit = _UNITS.get(finding.metric, "")
    return ["" if value is None else f"{value:.4g}{unit}" for value in (finding.baseline, finding.new)]


def _make_row(finding: Finding) -> list[TableCell]:
    labels = finding.verdict, finding.method, finding.task, finding.video, finding.metric
    return [TableCell(text) for text in (*labels, finding.detail[:200], *_format_values(finding))]


def _render_junit(comparison: Comparison) -> str:
    counts = Counter(finding.verdict for finding in comparison.findings)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        tests=str(counts.total()),
        failures=str(counts["regression"]),
        errors="0",
        skipped=str(counts["excluded"]),
        name="bench compare",
    )
    for finding in comparison.findings:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=strip_control_characters(finding.method),
            name=strip_control_characters(f"{finding.task} / {finding.video} / {finding.metric}"),
        )
        message = strip_control_characters(finding.detail)
        if finding.new is not None:
            message = f"{' to '.join(_format_values(finding))}: {message}"
        attributes = {"message": message} if finding.verdict in _JUNIT_TAGS else {}
        element = ElementTree.SubElement(case, _JUNIT_TAGS.get(finding.verdict, "system-out"), attributes)
        element.text = f"{finding.verdict}: {message}"
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
