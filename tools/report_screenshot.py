"""Takes the screenshot of the HTML report that the README shows.

    bench run --suite quick
    python tools/report_screenshot.py results/runs/quick

It needs Chromium on PATH, and playwright from the `test` extra. Use a run of the bundled clips only: the
licenses of the others do not allow redistribution.
"""

import argparse
import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import bench

DEFAULT_OUTPUT = Path(__file__).parent.parent / "docs" / "images" / "report.png"
VIEWPORT_WIDTH = 1240
MAX_BYTES = 400_000
CROPPING_CSS = """
    main > section:not(#leaderboard, #clips, #pareto) { display: none }
    figure:nth-child(n + 3), figure .notes { display: none }
    main { padding-bottom: 16px }
    .scroll { max-height: none }
"""


def take_screenshot(directory: Path, chromium: str) -> Image.Image:
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        path = Path(temporary_directory, "report.html")
        bench.report(directory, format="html", output=path)
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-lcd-text"])
        page = browser.new_page(viewport={"width": VIEWPORT_WIDTH, "height": 600}, reduced_motion="reduce")
        page.goto(path.as_uri())
        page.add_style_tag(content=CROPPING_CSS)
        return Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="a results directory with stored arrays")
    parser.add_argument("--output", type=Path, default=DEFAULT_OUTPUT)
    arguments = parser.parse_args()
    chromium = shutil.which("chromium") or parser.error("chromium is not on PATH")
    image = take_screenshot(arguments.directory, chromium)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    for bits in (8, 6, 5, 4):  # per channel; a palette would shift the colors of the reconstructions
        max_level = 2**bits - 1
        lookup_table = [round(round(value / 255 * max_level) / max_level * 255) for value in range(256)]
        image.point(lookup_table * 3).save(arguments.output, optimize=True)
        if (size := arguments.output.stat().st_size) <= MAX_BYTES:
            break
    print(f"{arguments.output}: {image.width}x{image.height}, {bits} bits per channel, {size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
