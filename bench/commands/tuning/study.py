"""The search for the best parameters of one method on one task.

A *trial* is one set of parameter values, run on all of the task's cells. The sampler is seeded and keeps no
state on disk. Repeating a study therefore proposes the same trials, whose cells are found in the store.
"""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import optuna

from bench.commands.tuning.search_space import Dimension
from bench.execution.devices import Hardware
from bench.planning.grid import Cell, replace_method
from bench.store.rows import Row
from bench.utils.errors import UsageError
from bench.utils.log import log

RANDOM_TRIAL_COUNT = 5
"""The number of trials before the TPE sampler starts to use the scores. It must not depend on the budget, or
a larger budget would not continue the same sequence of trials."""
MAX_REPEATED_SAMPLES = 200
"""A search space is exhausted if this many consecutive samples repeat earlier trials."""


@dataclass
class Trial:
    values: dict[str, Any]
    """The value of each searched parameter."""
    score: float | None = None
    """The mean of the primary metric over the cells, or None if the trial failed."""


class Study:
    """Proposes trials with `ask`, and receives their results with `tell`. The first trial is the defaults.

    Args:
        cells: The cells of one method, at its defaults, on one task.
        dimensions: The method's search space.
        metric: The name of the score to optimize.
        higher_is_better: The direction of `metric`.
        seed: The seed of the sampler.
    """

    def __init__(
        self,
        cells: list[Cell],
        dimensions: dict[str, Dimension],
        metric: str,
        higher_is_better: bool,
        seed: int,
    ) -> None:
        self.method, self.task = cells[0].method, cells[0].task
        self.trials: list[Trial] = []
        self.cells = cells
        """After the first trial, the cells that it skipped are removed."""
        self._dimensions, self._metric, self._sign = dimensions, metric, 1 if higher_is_better else -1
        self._distributions = {name: dimension.distribution for name, dimension in dimensions.items()}
        self._sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, seed=seed)
        self._random_sampler = optuna.samplers.RandomSampler(seed=seed ^ 1)
        self._study = optuna.create_study(direction="maximize", sampler=self._sampler)
        self._samples: dict[str, Any] = {}
        self._is_exhausted = False

    def get_best_trial(self) -> Trial | None:
        """Returns the earliest trial with the best score, or None if no trial succeeded."""
        return max(
            (trial for trial in self.trials if trial.score is not None), key=self._get_objective, default=None
        )

    def ask(self, hardware: Hardware) -> list[Cell]:
        """Starts a trial and returns its cells. It is [] if no trial is left, or the method rejects it."""
        if not self.trials:
            defaults = {name: self.method.values[name] for name in self._dimensions}
            self._samples = {name: self._dimensions[name].encode_value(defaults[name]) for name in defaults}
            self.trials.append(Trial(defaults))
            return self.cells
        values = None if self._is_exhausted or not self.cells else self._sample_new_values()
        if values is None:
            self._is_exhausted = True
            return []
        self.trials.append(Trial(values))
        try:
            method = self.method.replace_values(values, extend_label=True)
            return [replace_method(cell, method, hardware) for cell in self.cells]
        except UsageError as error:
            log.warning("A trial on %s failed: %s", self.task.label, error)
            self._add_to_sampler()
            return []

    def tell(self, rows: list[Row]) -> None:
        """Completes the trial from `ask` with the results of its cells. It fails if any cell has no score."""
        if len(self.trials) == 1:
            self.cells = [cell for cell, row in zip(self.cells, rows, strict=True) if row.status != "skipped"]
            rows = [row for row in rows if row.status != "skipped"]
        scores = [row.get_value(self._metric) if row.status == "ok" else None for row in rows]
        if scores and None not in scores:
            self.trials[-1].score = fmean(scores)  # type: ignore[arg-type]
        self._add_to_sampler()

    def _get_objective(self, trial: Trial) -> float:
        """Returns the value to maximize. A failed trial is the worst, so the sampler avoids its region."""
        return -math.inf if trial.score is None else self._sign * trial.score

    def _add_to_sampler(self) -> None:
        if None not in self._samples.values():  # a default may be outside the search space
            objective = self._get_objective(self.trials[-1])
            self._study.add_trial(
                optuna.create_trial(
                    params=self._samples, distributions=dict(self._distributions), value=objective
                )
            )

    def _sample_new_values(self) -> dict[str, Any] | None:
        """Returns values that no trial has had, so that a repeat costs no budget. None if there are none."""
        for attempt in range(MAX_REPEATED_SAMPLES):
            # TPE would propose the same optimum again, so a repeat is replaced by a random sample.
            self._study.sampler = self._random_sampler if attempt else self._sampler
            proposal = self._study.ask(dict(self._distributions))
            self._study.tell(proposal, state=optuna.trial.TrialState.FAIL)  # samplers ignore this state
            self._samples = proposal.params
            values = {
                name: self._dimensions[name].decode_sample(self._samples[name]) for name in self._dimensions
            }
            if all(values != trial.values for trial in self.trials):
                return values
        return None
