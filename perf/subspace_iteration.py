"""Compares the two low-rank projections of `joint-lowrank` on the CPU: the SVD, and the GPU's iteration."""

from unittest.mock import patch

import bench
from bench_plugins.methods.generative import joint, low_rank
from timing import compute_psnr, print_table

rows = []
for video, task in (("cockatoo", "inpaint"), ("bunny", "inpaint"), ("rotating-mnist", "cs")):
    clip = bench.load_clip(video, size=32, frames=16, color=False)
    rows.append([f"`{video}`, `{task}`"])
    for make_projection in (low_rank.make_projection, low_rank.SubspaceProjection):
        with patch.object(joint, "make_projection", make_projection):
            result = joint.JointLowRank(steps=300).reconstruct(bench.make_problem(task, clip))
        rows[-1].append(f"{compute_psnr(clip.frames, result.frames):.2f}")
print_table(["PSNR (dB), 16 gray frames of 32x32", "SVD", "Subspace iteration"], rows)
