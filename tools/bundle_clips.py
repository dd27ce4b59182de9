"""Makes the bundled clips: python tools/bundle_clips.py cockatoo.mp4 bigbuckbunny.mp4 mnist_5k.csv.gz

plugins/bench_plugins/videos/CREDITS.md says where those three files come from.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import bench

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "plugins" / "bench_plugins" / "videos"


def save_clip(name: str, frames: np.ndarray) -> None:
    differences = np.diff(frames, axis=0, prepend=np.zeros_like(frames[:1]))
    np.savez_compressed(OUTPUT_DIRECTORY / f"{name}.npz", differences=differences)


def load_footage(path: str, frame_count: int) -> np.ndarray:
    return (bench.load_clip(path, size=64, frames=frame_count).frames * 255).round().byte().numpy()


def render_rotating_digit(path: str) -> np.ndarray:
    table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    digit_three = table[table[:, -1] == 3][0, :-1].reshape(28, 28)
    digit = Image.fromarray(digit_three).resize((64, 64), Image.Resampling.BILINEAR)
    return np.stack([np.asarray(digit.rotate(2 * t, Image.Resampling.BILINEAR))[None] for t in range(90)])


if __name__ == "__main__":
    cockatoo, bunny, mnist = sys.argv[1:]
    save_clip("cockatoo", load_footage(cockatoo, 160))
    save_clip("bunny", load_footage(bunny, 132))
    save_clip("rotating-mnist", render_rotating_digit(mnist))
