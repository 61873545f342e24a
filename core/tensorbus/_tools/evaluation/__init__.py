"""Runs over a data set, and sweeps of models, devices and options."""

from tensorbus._tools.evaluation.expectations import Verdict, verdicts, write_junit
from tensorbus._tools.evaluation.grading import Grade, grades, worst_status
from tensorbus._tools.evaluation.store import read_results
from tensorbus._tools.evaluation.summary import Row
from tensorbus._tools.evaluation.sweep import Progress, compare_samples, open_data, score_samples, sweep
from tensorbus._tools.evaluation.tables import outputs_table, samples_table, sweep_table
from tensorbus._tools.evaluation.variants import main_variant, variants

__all__ = [
    "Grade",
    "Progress",
    "Row",
    "Verdict",
    "compare_samples",
    "grades",
    "main_variant",
    "open_data",
    "outputs_table",
    "read_results",
    "samples_table",
    "score_samples",
    "sweep",
    "sweep_table",
    "variants",
    "verdicts",
    "worst_status",
    "write_junit",
]
