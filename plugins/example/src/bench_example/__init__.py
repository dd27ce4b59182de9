"""The hooks that register this package's method and task with `bench`."""

import bench
from bench_example.diffusion import Diffusion
from bench_example.interlace import Interlace


@bench.hookimpl
def bench_methods() -> dict[str, type]:
    return {"diffusion": Diffusion}


@bench.hookimpl
def bench_tasks() -> dict[str, type]:
    return {"interlace": Interlace}
