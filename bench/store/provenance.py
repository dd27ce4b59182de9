"""The time, code version and machine of a record.

Records may be committed to git, so the paths in them, which can contain a user name, are redacted.
"""

import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

_LIBRARIES = ("video-recon-bench", "numpy", "numba", "scikit-image")


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def get_commit() -> str | None:
    """Returns the working directory's git commit, with `-dirty` if tracked files have changed."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    return None


@cache
def get_library_versions() -> dict[str, str]:
    import torch

    # torch's package metadata omits the build, such as +cu130.
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    return versions | {name: metadata.version(name) for name in _LIBRARIES}


@cache
def describe_machine() -> dict[str, Any]:
    """Returns the CPU model, core count, memory and OS: the fields of `records.MachineInfo` except `gpu`."""
    import joblib
    import psutil

    cpu = platform.processor() or platform.machine()
    with suppress(OSError, KeyError):
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        # Virtual machines report one model name for several CPU generations.
        cpu = f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return {
        "cpu": cpu,
        "cores": joblib.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
    }


def redact_home(text: str) -> str:
    """Replaces the user's home directory in `text` by `~`."""
    home = str(Path.home())
    return re.sub(rf"{re.escape(home)}(?![\w.-])", "~", text) if len(home) > 1 else text


def redact_paths(value: Any) -> Any:
    """Returns the JSON value with each absolute path in its strings reduced to the last component."""
    if isinstance(value, dict):
        return {key: redact_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redact_paths, value))
    if not isinstance(value, str) or "/" not in value:
        return value
    return re.sub(r"(?<![\w./:])(?:~|/[^\s/'\"]+)(?:/[^\s/'\"]+)*/(?=[^\s/'\"])", "", redact_home(value))
