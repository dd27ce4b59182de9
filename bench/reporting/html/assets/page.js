"use strict";

const FRAMES_PER_SECOND = 10;
// The range of the clips' initial width, and the gap between clips, in pixels.
const MIN_CLIP_WIDTH = 96;
const MAX_CLIP_WIDTH = 256;
const CLIP_GAP = 10;
const collator = new Intl.Collator(undefined, { numeric: true });

// Sorts within each group of rows. The first click puts the best first. Cells without a number stay last.
function sortByColumn(heading) {
  const table = heading.closest("table");
  const order = heading.getAttribute("aria-sort");
  const ascending = order ? order === "descending" : heading.dataset.firstSort !== "descending";
  const sign = ascending ? 1 : -1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const compareCells = (a, b) => {
    if (a.tagName === "TH") return sign * collator.compare(a.textContent, b.textContent);
    const [x, y] = [a.dataset.value, b.dataset.value];
    return x && y ? sign * (x - y) : !x - !y;
  };
  const columnIndex = heading.cellIndex;
  for (const group of table.tBodies) {
    const rows = [...group.rows].slice(1);
    for (const row of rows.sort((a, b) => compareCells(a.cells[columnIndex], b.cells[columnIndex]))) group.append(row);
  }
}

// Marks the edges at which `viewport` clips its content, since many browsers hide scroll bars.
function watchOverflow(viewport) {
  const [scroller, hint] = [".scroll", ".overflow-hint"].map((selector) => viewport.querySelector(selector));
  function updateOverflowHint() {
    const moreRight = scroller.scrollWidth - scroller.clientWidth - scroller.scrollLeft > 1;
    const moreBelow = scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop > 1;
    viewport.classList.toggle("more-right", moreRight);
    viewport.classList.toggle("more-below", moreBelow);
    const labels = [moreBelow && "more rows ↓", moreRight && "more columns →"];
    if (hint) hint.textContent = labels.filter(Boolean).join(", ");
  }
  scroller.addEventListener("scroll", updateOverflowHint);
  const observer = new ResizeObserver(updateOverflowHint);
  for (const element of [scroller, scroller.firstElementChild]) observer.observe(element);
}

// A clip is a vertical sprite sheet of its frames. The CSS variable --frame selects the visible one.
function startPlayer(section) {
  const sceneSelect = document.getElementById("scene");
  const playButton = document.getElementById("play");
  const frameSlider = document.getElementById("frame");
  const frameLabel = document.getElementById("frame-name");
  const sizeSlider = document.getElementById("size");
  const scenes = [...section.querySelectorAll(".scene")];
  let timer = null;

  function showFrame() {
    const scene = scenes[sceneSelect.selectedIndex];
    const frames = scene.dataset.frames.split(" ");
    for (const other of scenes) other.hidden = other !== scene;
    frameSlider.max = frames.length - 1;
    scene.style.setProperty("--frame", `${(100 * frameSlider.value) / Math.max(1, frameSlider.max)}%`);
    scene.style.setProperty("--size", `${sizeSlider.value}px`);
    frameLabel.value = `Frame ${frames[frameSlider.value]}`;
  }

  function advanceFrame() {
    frameSlider.value = (frameSlider.valueAsNumber + 1) % (Number(frameSlider.max) + 1);
    showFrame();
  }

  function setPlaying(isPlaying) {
    clearInterval(timer);
    timer = isPlaying ? setInterval(advanceFrame, 1000 / FRAMES_PER_SECOND) : null;
    playButton.textContent = isPlaying ? "Pause" : "Play";
  }

  for (const control of [sceneSelect, frameSlider, sizeSlider]) control.addEventListener("input", showFrame);
  frameSlider.addEventListener("input", () => setPlaying(false));
  playButton.addEventListener("click", () => setPlaying(timer === null));
  // Choose the width at which the first scene fills the fewest rows without going below MIN_CLIP_WIDTH.
  const pairCount = scenes[0].querySelectorAll(".pair").length;
  const availableWidth = section.clientWidth + CLIP_GAP;
  const rowCount = Math.ceil(pairCount / Math.max(1, Math.floor(availableWidth / (MIN_CLIP_WIDTH + CLIP_GAP))));
  const clipWidth = Math.min(MAX_CLIP_WIDTH, availableWidth / Math.ceil(pairCount / rowCount) - CLIP_GAP);
  sizeSlider.value = clipWidth - (clipWidth % sizeSlider.step);
  showFrame();
  setPlaying(!matchMedia("(prefers-reduced-motion: reduce)").matches);
}

for (const button of document.querySelectorAll(".sortable thead button")) {
  button.addEventListener("click", () => sortByColumn(button.parentElement));
}
document.querySelectorAll(".viewport").forEach(watchOverflow);
if (document.querySelector(".scene")) startPlayer(document.getElementById("clips"));
