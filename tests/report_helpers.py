"""Helpers for the tests of text reports, which use the results directory `out`."""

import re

from markdown_it import MarkdownIt

import bench
from synthetic import write_results


def parse_tables(directory="out", **options):
    """Returns each table's rows of cells, parsed from the Markdown report by markdown-it."""
    html = MarkdownIt().enable("table").render(bench.report(directory, format="markdown", **options))
    return [
        [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in re.findall(r"<tr>(.*?)</tr>", table, re.S)]
        for table in re.findall(r"<table>(.*?)</table>", html, re.S)
    ]


def write_scores_by_seed(**scores):
    cells = {(m, "t", "v", seed): x for m, values in scores.items() for seed, x in enumerate(values)}
    return write_results("out", cells)


def get_ranks(**options):
    return [row[-1] for row in parse_tables(**options)[0][1:]]


def get_reports(**options):
    """Returns the report in each format, without line wrapping."""
    formats = "table", "markdown", "latex", "html"
    return [" ".join(bench.report("out", format=format, **options).split()) for format in formats]
