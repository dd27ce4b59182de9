"""Times bench against its baselines, and prints Markdown tables. Run it on an otherwise idle machine.

OMP_NUM_THREADS sets the number of threads. The default is one per core.
"""

import argparse
import subprocess
import sys

import torch

import harness
import networks
import scaling
import total_variation
from timing import Clock

SECTIONS = {
    "steps": networks.benchmark_steps,
    "tv": total_variation.benchmark_tval3d,
    "harness": harness.benchmark_overhead,
    "memory": scaling.benchmark_memory,
    "stop": networks.benchmark_early_stopping,
    "quick": harness.benchmark_quick_suite,
    "every": scaling.benchmark_other_sizes,
    "bf16": networks.benchmark_bf16_quality,
}
DEFAULT_SECTIONS = ["steps", "tv", "harness", "memory"]


def main() -> int:
    section_help = "\n".join(f"  {name:9}{benchmark.__doc__}" for name, benchmark in SECTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"sections (default: {' '.join(DEFAULT_SECTIONS)}):\n{section_help}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", choices=SECTIONS, metavar="SECTION")
    parser.add_argument("--device", default="cpu", help="cpu or cuda:N")
    parser.add_argument(
        "--cpu-time", action="store_true", help="measure CPU time, for one thread on a busy machine"
    )
    options = parser.parse_args()
    names = options.sections or DEFAULT_SECTIONS
    if len(names) > 1:  # Run each section in its own process, because it may reconfigure the allocator.
        flags = ["--device", options.device] + (["--cpu-time"] if options.cpu_time else [])
        return max(abs(subprocess.run([sys.executable, __file__, name, *flags]).returncode) for name in names)
    benchmark, is_gpu = SECTIONS[names[0]], options.device != "cpu"
    hardware = torch.cuda.get_device_name(options.device) if is_gpu else f"Threads: {torch.get_num_threads()}"
    print(f"## {benchmark.__doc__.rstrip('.')}\n")
    print(
        f"{hardware}; torch {torch.__version__}; {'CPU' if options.cpu_time else 'wall'} time.\n", flush=True
    )
    benchmark(Clock(options.device, options.cpu_time))
    return 0


if __name__ == "__main__":
    sys.exit(main())
