"""Tests the HTML report, as text and in a real browser."""

import html
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bench
from bench.reporting.figures.scenes import find_scenes
from bench.reporting.html import galleries
from bench.reporting.metric_columns import PSNR
from synthetic import CI_RESULTS, SPECIAL_LABELS, make_grid, write_results

pytestmark = pytest.mark.xdist_group("browser")
SWEEP_LABELS = ["m[rank=1]", "m[rank=2]"]
HTML_MESSAGE = "<img src=x onerror=\"document.title='injected'\"> 50% & more"


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    methods = [*SPECIAL_LABELS, "long-" * 40, *SWEEP_LABELS]

    def get_fields(method, task, video, seed):
        number = methods.index(method)
        return {"psnr": 12 + number + seed / 10, "seconds": 12 - number, "about": f"<b>Number {number}</b>"}

    cells = make_grid(get_fields, methods, ["t"], ["v", SPECIAL_LABELS[0]])
    cells[SPECIAL_LABELS[1], "t", "v", 1] = {"status": "failed", "message": HTML_MESSAGE}
    results_directory = write_results(
        tmp_path_factory.mktemp("page"), cells, (5, 3, 16, 16), store_arrays=True
    )
    bench.report(results_directory, format="html", output=results_directory / "report.html")
    return results_directory


@pytest.fixture(scope="module")
def browser():
    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if executable is None:
        pytest.skip("no Chromium is on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, results_directory):
    """The report, opened without a network. The test fails if the page logs or fetches anything."""
    url, events = (results_directory / "report.html").as_uri(), []
    with browser.new_context(offline=True) as context:
        tab = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda payload: events.append(str(payload)))
        tab.on("request", lambda request: events.append(request.url))
        tab.goto(url)
        yield tab
    assert events == [url]


def test_leaderboard_sorts_numerically_with_unranked_methods_last(page):
    def read_column(number):
        return page.locator(f"#leaderboard tbody tr:not(.group) > :nth-child({number})").all_inner_texts()

    assert read_column(1)[:2] == SWEEP_LABELS[::-1]
    for expected in (range(5, 13), range(12, 4, -1)):
        page.locator("#leaderboard").get_by_role("button", name="Time (s)").click()
        assert [float(text.split()[0]) for text in read_column(6)] == list(expected)
    for expected in ("1234567", "7654321"):
        page.locator("#leaderboard").get_by_role("button", name="Rank").click()
        assert read_column(2) == [*expected, "unranked"]


def test_clips_play_and_show_the_stored_pixels(page, results_directory):
    from playwright.sync_api import expect

    expect(page.locator("#frame-name")).not_to_have_text(page.locator("#frame-name").inner_text())
    page.locator("#scene").select_option(index=1)
    page.locator("#size").fill("128")
    page.locator("#frame").fill("1")
    page.locator("#frame").fill("3")
    expect(page.locator("#play")).to_have_text("Play")
    results, cell = bench.load(results_directory), (SWEEP_LABELS[1], "t", SPECIAL_LABELS[0], 0)
    clips = results.truth(*cell), results.measurements(*cell), results.estimate(*cell)
    for index, clip in enumerate(clips):
        screenshot = Image.open(io.BytesIO(page.locator(".scene:visible img").nth(index).screenshot()))
        pixel_size = 128 // clip.shape[3]
        pixels = np.asarray(screenshot.convert("RGB"))[
            pixel_size // 2 : 128 : pixel_size, pixel_size // 2 : 128 : pixel_size
        ]
        assert np.abs(pixels - 255 * clip[3].transpose(1, 2, 0)).max() <= 1


def test_all_sections_render_with_escaped_labels_and_fit_a_narrow_viewport(page):
    for link in page.locator("nav a").all():
        assert page.locator(link.get_attribute("href")).is_visible()
    assert page.locator("nav a").count() == 10
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.title() == "synthetic: bench report"
    assert set(SPECIAL_LABELS) < set(page.locator("#leaderboard th.name").all_inner_texts())
    assert page.locator("#failures samp").inner_text() == HTML_MESSAGE
    assert "<b>Number 0</b>" in page.locator("#methods").inner_text()
    assert "4,852,736" in page.locator("#tables").inner_text()
    assert "torch" in page.locator("#setup").inner_text()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_results_without_arrays_have_charts_but_no_clips():
    text = bench.report(CI_RESULTS, format="html", tasks="cs")
    assert "No reconstructions are stored" in text
    assert text.count("data:image/svg+xml") == 2


def test_page_renders_for_a_snapshot_without_ok_cells():
    Path("synthetic.toml").write_text('methods = ["tval3d"]\ntasks = ["cs"]\nvideos = ["bunny", "cockatoo"]')
    write_results("run", {("tval3d", "cs", "bunny", 0): {"status": "failed", "message": "Solver diverged."}})
    bench.save("run", "saved", suite="synthetic.toml")
    text = bench.report("saved", format="html")
    assert "1 not run" in text
    assert "Solver diverged." in text


def test_page_lists_omitted_clips_and_charts(monkeypatch):
    write_results(
        "out", make_grid(lambda *key: 20, videos="uvw", seeds=[0]), (70, 1, 8, 300), store_arrays=True
    )
    next(Path("out/cells").glob("a_t_u_*.npy")).write_bytes(b"damaged")
    monkeypatch.setattr(galleries, "MAX_CLIP_BYTES", 1)
    monkeypatch.setattr(galleries, "MAX_CHARTS_PER_KIND", 0)
    monkeypatch.setattr(galleries, "MAX_SIMILARITY_FIGURES", 0)
    text = bench.report("out", format="html")
    for note in (
        "t / u / seed 0 is omitted: one of its stored arrays is damaged.",
        "4 of the 70 frames are shown.",
        "subsampled by a factor of 2",
        'clips are omitted: "t / w / seed 0".',
        'charts are omitted: "t / u / seed 0", "t / v / seed 0", "t / w / seed 0".',
    ):
        assert note in html.unescape(text)


@pytest.mark.parametrize("shape", [(), (37,), (4, 50), (4, 6, 6), (2, 1, 16, 16), (4, 5, 3, 3), (9, 1, 8, 8)])
def test_measurements_of_any_shape_have_one_image_per_frame(shape):
    (scene,) = find_scenes(
        bench.load(write_results("out", make_grid(lambda *key: 20), store_arrays=True)).cells, PSNR
    )
    np.save(Path("out", scene.rows[0].record.arrays["measurements"]), np.full(shape, 7.0))
    (clip,), _ = galleries.make_clip_gallery([scene])
    sheet = clip.pairs[0][1]
    width, height = Image.open(io.BytesIO(sheet.png)).size
    assert height == pytest.approx(4 * width / sheet.aspect_ratio)


def test_command_writes_the_page_and_the_figures(cli):
    write_results("out", make_grid(lambda *key: {"progress": []}, "ab", seeds=[0]))
    process = cli(
        "report", "out", "--format", "HTML", "--methods", "b", "--output", "r.html", "--figures", "f"
    )
    assert (process.returncode, process.stdout) == (0, "")
    assert "no frame figures" in process.stderr
    assert "<b>1</b> method<" in Path("r.html").read_text()
    assert sorted(path.suffix for path in Path("f").iterdir()) == [".md", ".pdf", ".png"]


def test_first_click_sorts_the_best_first(page):
    leaderboard = page.locator("#leaderboard")
    for heading in ("PSNR (dB)", "SSIM", "Time (s)", "Rank"):
        leaderboard.get_by_role("button", name=heading).click()
        assert leaderboard.locator("tbody th.name").first.inner_text() == SWEEP_LABELS[1]


def test_leaderboard_shows_the_standard_deviation_of_times(page):
    assert (
        page.locator("#leaderboard tbody tr:not(.group) > :nth-child(6)").first.inner_text() == "5.00 ± 0.00"
    )


def test_clipped_tables_show_an_overflow_hint(page):
    from playwright.sync_api import expect

    hint, scroller = page.locator("#leaderboard .overflow-hint"), page.locator("#leaderboard .scroll")
    page.set_viewport_size({"width": 500, "height": 200})
    expect(hint).to_have_text("more columns →")
    scroller.evaluate("element => element.classList.add('long')")
    scroller.scroll_into_view_if_needed()
    expect(hint).to_have_text("more rows ↓, more columns →")
    scroller.evaluate("element => element.scrollTo(1e5, 1e5)")
    expect(hint).to_be_hidden()


def test_player_controls_stay_visible_while_scrolling(page):
    page.locator("#size").fill("512")
    page.locator(".scene:visible img").last.scroll_into_view_if_needed()
    navigation = page.locator("nav").bounding_box()
    assert navigation["height"] <= page.locator("#play").bounding_box()["y"] < 100


@pytest.mark.parametrize("leaves_page", [False, True])
def test_player_controls_match_the_panels_after_back_navigation(browser, results_directory, leaves_page):
    with browser.new_context(offline=True, reduced_motion="reduce") as context:
        tab = context.new_page()
        tab.goto((results_directory / "report.html").as_uri())
        tab.locator("#scene").select_option(index=1)
        tab.locator("#frame").fill("3")
        if leaves_page:
            tab.goto("about:blank")
        else:
            tab.locator("nav a").first.click()
            tab.locator("#scene").select_option(index=0)
            tab.locator("#frame").fill("1")
        tab.go_back()
        tab.wait_for_timeout(200)  # browsers restore form controls after the load event
        selected = tab.locator("#scene").evaluate("element => element.selectedIndex")
        assert tab.locator(".scene").nth(selected).is_visible()
        assert tab.locator("#frame-name").inner_text() == f"Frame {tab.locator('#frame').input_value()}"
