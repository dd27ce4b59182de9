"""The columns that a table or chart can show, with their titles and number formats."""

from dataclasses import dataclass, replace

from bench.store.results import Results
from bench.utils.labels import get_label_name


@dataclass(frozen=True)
class MetricColumn:
    column: str
    """The column's name in `bench export`."""
    title: str
    higher_is_better: bool | None = True
    """None if the values are not ranked."""
    decimals: int | None = None
    """The number of decimal places, or None for three significant digits."""
    is_cost: bool = False
    """Whether it is a time or memory measurement, which is comparable only on the same hardware."""
    definition: str = ""
    """A note for every table and figure that shows the metric."""

    @property
    def is_count(self) -> bool:
        return self.higher_is_better is None and not self.is_cost

    def format_value(self, mean: float, std: float | None = None) -> str:
        """Returns `mean ± std`, or only the mean if `std` is None."""
        if self.is_count:
            return f"{mean:,.0f} ± {std:,.0f}" if std else f"{mean:,.0f}"
        decimals = self.decimals
        if decimals is None:
            exponent = int(f"{mean:.2e}".partition("e")[2])
            decimals = min(8, max(0, 2 - exponent))
        return f"{mean:.{decimals}f}" if std is None else f"{mean:.{decimals}f} ± {std:.{decimals}f}"


PSNR = MetricColumn(
    "psnr",
    "PSNR (dB)",
    decimals=2,
    definition="PSNR is clip-level (`psnr`): one MSE over all frames, with the ground truth's range as peak.",
)
PSNR_FRAMES = MetricColumn(
    "psnr_frames",
    "PSNR per frame (dB)",
    decimals=2,
    definition="PSNR per frame (`psnr_frames`) is the mean of the frames' PSNRs at peak 1.",
)
SSIM = MetricColumn("ssim", "SSIM", decimals=3)
_OPTIONAL_SCORES = (
    MetricColumn(
        "psnr_mosaic",
        "Mosaic PSNR (dB)",
        decimals=2,
        definition="Mosaic PSNR (`psnr_mosaic`) is `psnr_frames` on the one color that the Bayer sensor "
        "measures at each pixel. Scores that are not named mosaic are in RGB.",
    ),
    MetricColumn("ssim_mosaic", "Mosaic SSIM", decimals=3),
    MetricColumn("psnr_y", "Luma PSNR (dB)", decimals=2),
    MetricColumn("lpips", "LPIPS ↓", higher_is_better=False, decimals=3),
)
"""The titles and formats of scores that only some results have."""
MEMORY = MetricColumn("peak_memory_mb", "Peak memory (MB)", higher_is_better=False, decimals=1, is_cost=True)
SETUP_MEMORY = MetricColumn(
    "setup_memory_mb", "Setup memory (MB)", higher_is_better=None, decimals=1, is_cost=True
)
TIME = MetricColumn("seconds", "Time (s)", higher_is_better=False, is_cost=True)
CPU_TIME = MetricColumn("cpu_seconds", "CPU time (s)", higher_is_better=False, is_cost=True)
SETUP_TIME = MetricColumn("setup_seconds", "Setup time (s)", higher_is_better=None, decimals=2, is_cost=True)
STEPS = MetricColumn("steps", "Steps", higher_is_better=None)
PARAMETERS = MetricColumn("parameters", "Parameters", higher_is_better=None)
RESOURCE_METRICS = (TIME, CPU_TIME, SETUP_TIME, MEMORY, SETUP_MEMORY, STEPS, PARAMETERS)


def list_quality_metrics(results: Results) -> list[MetricColumn]:
    """Returns the built-in scores and metric plugins of `results`, the one used for ranking first."""
    plugins = [_make_score_column(*item) for item in results.metrics.items()]
    metrics = {metric.column: metric for metric in (PSNR, PSNR_FRAMES, SSIM, *plugins)}
    primary = results.primary_metric
    return [metrics.pop(primary, MetricColumn(primary, primary)), *metrics.values()]


def _make_score_column(label: str, higher_is_better: bool) -> MetricColumn:
    """A label with parameters, such as `psnr_y[luma_range=limited]`, has the decimals of its metric."""
    column = MetricColumn(label, label if higher_is_better else f"{label} ↓", higher_is_better)
    for known in _OPTIONAL_SCORES:
        if (known.column, known.higher_is_better) == (get_label_name(label), higher_is_better):
            return known if known.column == label else replace(column, decimals=known.decimals)
    return column
