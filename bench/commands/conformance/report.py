"""The results of `bench.check`."""

from dataclasses import dataclass
from itertools import groupby

from bench.utils.text import strip_control_characters


@dataclass(frozen=True)
class Check:
    """The result of the check `name` on the plugin with the label `plugin`."""

    plugin: str
    name: str
    status: str
    """`ok`, `skipped` or `failed`."""
    message: str = ""


@dataclass(frozen=True, repr=False)
class CheckReport:
    """The results of all checks. It is truthy if none failed, so `assert bench.check(MyMethod)` is a test."""

    results: list[Check]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.results if check.status == "failed"]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        failures = "; ".join(f"{check.name}: {check.message}" for check in self.failures)
        return f"CheckReport({failures or 'passed'})"

    def __str__(self) -> str:
        lines = []
        for plugin, checks in groupby(self.results, key=lambda check: check.plugin):
            lines.append(plugin)
            lines += [
                f"  {check.status:8} {check.name}" + (f": {check.message}" if check.message else "")
                for check in checks
            ]
        if self.failures:
            lines.append(f"{len(self.failures)} of {len(self.results)} checks failed.")
        elif skipped_count := sum(check.status == "skipped" for check in self.results):
            lines.append(f"Passed, with {skipped_count} of {len(self.results)} checks skipped.")
        else:
            lines.append("Passed.")
        return "\n".join(map(strip_control_characters, lines))
