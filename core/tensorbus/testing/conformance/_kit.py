"""Runs the conformance checks in order, and collects their results."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorbus._contract import Device
from tensorbus.errors import InvalidParameterError, did_you_mean
from tensorbus.testing.conformance._check_process import CheckProcess, Died
from tensorbus.testing.conformance._check_service import Job
from tensorbus.testing.conformance._device_under_test import DeviceSetup, DeviceSource
from tensorbus.testing.conformance._outcome import (
    ACCEPTS_NOTHING,
    BAD_TOLERANCE,
    CRASH,
    DISHONEST,
    HANG,
    WRONG_RESULT,
    Outcome,
)
from tensorbus.testing.conformance._report import (
    ConformanceReport,
    Failure,
    Support,
    Tally,
    describe_tolerance,
)
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.cases._graphs import PATTERNS, Chain, chain_graph, random_graph
from tensorbus.testing.conformance.cases._input_limit import within_limit
from tensorbus.testing.conformance.cases._node_cases import all_node_cases, node_cases
from tensorbus.testing.conformance.cases._real_sizes import real_size_cases
from tensorbus.testing.conformance.cases._recipes import RECIPES
from tensorbus.testing.conformance.checks import _asynchrony, _life_cycle, _loss, _memory, _threads
from tensorbus.testing.conformance.checks._diagnosis import diagnose
from tensorbus.testing.conformance.checks._results import run_case, run_large_case
from tensorbus.testing.conformance.checks._shrink import shrink

FAILURES_FOLDER = "conformance-failures"


@dataclass(frozen=True)
class Depth:
    """The number of cases of each kind that one depth of the kit runs.

    Every chain is tried with its first seeds. One that the device takes gets `chains` divided by the number
    of those, so a device of few operators has them tested the harder.

    `host_jit` lets `cpu` compile the work that another device hands it. For graphs this small, that takes
    longer than all else together.
    """

    node_cases: int | None
    first_seeds: int
    chains: int
    graphs: int
    samples: int
    expanded: bool = False
    host_jit: bool = False


DEPTHS = {
    "quick": Depth(node_cases=2, first_seeds=2, chains=150, graphs=25, samples=3),
    "default": Depth(node_cases=None, first_seeds=4, chains=600, graphs=150, samples=8),
    "long": Depth(
        node_cases=None, first_seeds=12, chains=6000, graphs=3000, samples=60, expanded=True, host_jit=True
    ),
}

_MOST_SEEDS = 10  # times `first_seeds`
_MOST_FAILURES = 12
_MOST_DEATHS = 3
_SHRINK_ATTEMPTS = {CRASH: 12, HANG: 3}
_SELDOM = 5
_BATCH = 64
_MEMORY_JOBS = (_memory.check_copies, _memory.check_capacity)
_SAMPLE_JOBS: dict[str, tuple[Job, ...]] = {
    "memory": (_memory.check_growth, _memory.check_out_of_memory),
    "life cycle": (_life_cycle.check_two_models,),
    "loss": (_loss.check_loss,),
    "asynchrony": (_asynchrony.check_early_return, _asynchrony.check_back_to_back),
    "threads": (_threads.check_threads,),
}


def check_device(
    device: DeviceSource,
    options: Mapping[str, Any] | None = None,
    *,
    depth: str = "default",
    operators: Collection[str] = (),
    seed: int = 0,
    timeout: float = 60,
    failures: str | os.PathLike[str] | None = FAILURES_FOLDER,
    host_options: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] | None = None,
) -> ConformanceReport:
    """Run the conformance kit.

    Args:
        device: the name of an installed device, a `Device` class, or a function that makes one.
        options: the device's options.
        depth: "quick", "default" or "long".
        operators: if given, only cases that hold one of these are run.
        seed: chooses the generated cases.
        timeout: the seconds after which one case counts as a hang.
        failures: the folder for failing cases, or None to save none.
        host_options: the options of `cpu`, for a device that uses the host's services.
        progress: is told the name of each check as it starts.
    """
    if isinstance(device, Device) or not (isinstance(device, str) or callable(device)):
        raise InvalidParameterError(
            f"expected a device's name, its class or a function that makes one, but got {device!r}"
        )
    if depth not in DEPTHS:
        raise InvalidParameterError(f"depth is one of {', '.join(DEPTHS)}.{did_you_mean(str(depth), DEPTHS)}")
    if seed < 0 or not 0 < timeout < 1e6:
        raise InvalidParameterError("expected a seed of 0 or more, and a timeout of 0 to 1,000,000 seconds")
    process = CheckProcess(
        DeviceSetup(device, options or {}, host_options or {}, DEPTHS[depth].host_jit), timeout
    )
    name = device if isinstance(device, str) else getattr(device, "name", "the device")
    report = ConformanceReport(name, depth, seed, _known_operators(operators))
    try:
        report.device, report.tolerance = process.start()
        _Kit(process, report, None if failures is None else Path(failures)).run(progress or (lambda _: None))
    except Died as death:
        report.failures.append(Failure("life cycle", death.kind, f"while the device was made, {death}"))
        report.checks["life cycle"].failed += 1
        report.complete = False
    finally:
        process.stop()
    report.operators = dict(sorted(report.operators.items()))
    return report


def _known_operators(names: Collection[str]) -> list[str]:
    names = [names] if isinstance(names, str) else sorted(set(names))
    known = {operator for case in all_node_cases() for operator in case.operators} if names else set()
    for name in names:
        if name not in known:
            raise InvalidParameterError(f"the kit has no case of {name!r}.{did_you_mean(name, known)}")
    return names


class _Enough(Exception):
    """Ends the run early, once there are so many failures that more would only take time."""


class _Kit:
    """One run of the kit. It learns which operators the device takes, and builds later cases from them."""

    def __init__(self, process: CheckProcess, report: ConformanceReport, folder: Path | None) -> None:
        self._process, self._report, self._folder = process, report, folder
        self._depth = DEPTHS[report.depth]
        self._first_seed = report.seed * 1_000_000
        self._taken: set[str] = set()
        self._patterns: list[Chain] = []
        self._samples: list[tuple[Case, frozenset[str]]] = []
        self._known: list[tuple[str, frozenset[str]]] = []
        self._refused_late: dict[str, list[str]] = {}
        self._zeros_pass: Counter[bool] = Counter()

    def run(self, progress: Callable[[str], None]) -> None:
        steps: dict[str, Callable[[str], None]] = {
            "node cases": self._node_cases,
            "patterns": self._chains,
            "random graphs": self._random_graphs,
            "real sizes": self._real_sizes,
            **dict.fromkeys(_SAMPLE_JOBS, self._check_samples),
            "honesty": self._honesty,
            "tolerance": self._tolerance,
        }
        try:
            for check, step in steps.items():
                progress(check)
                step(check)
        except _Enough:
            self._report.complete = False

    def _node_cases(self, check: str) -> None:
        chosen = node_cases(self._depth.node_cases, expanded=self._depth.expanded)
        cases = [self._fitted(case) for case in chosen if self._is_wanted(case)]
        self._try(check, [each for case in cases for each in (case, case.with_constant_weights()) if each])

    def _chains(self, check: str) -> None:
        first = self._depth.first_seeds
        chains = list(dict.fromkeys([*((name,) for name in RECIPES), *PATTERNS]))
        taken = self._try_chains(check, chains, range(first))
        self._patterns = [chain for chain in taken if len(chain) > 1]
        seeds = min(self._depth.chains // max(len(taken), 1), first * _MOST_SEEDS)
        self._try_chains(check, taken, range(first, first + seeds))

    def _try_chains(self, check: str, chains: list[Chain], seeds: range) -> list[Chain]:
        """Run chains, and return those of which the device took two operators or is known to take all."""
        made = [
            (chain, self._fitted(case))
            for chain in chains
            for seed in seeds
            if (case := chain_graph(chain, self._first_seed * 12 + seed)) and self._is_wanted(case)
        ]
        ran = self._try(check, [case for _, case in made])
        taken = {chain for chain, case in made if len(ran.get(case.name, ())) >= min(2, len(set(chain)))}
        return [chain for chain in chains if chain in taken or self._taken.issuperset(chain)]

    def _random_graphs(self, check: str) -> None:
        seeds = range(self._first_seed, self._first_seed + self._depth.graphs)
        cases = (random_graph(seed, self._taken, patterns=self._patterns) for seed in seeds)
        self._try(check, [self._fitted(case) for case in cases if case])

    def _real_sizes(self, check: str) -> None:
        """Run the large cases. They are never shrunk, since their size is the point, nor used as samples."""
        alone = {name for name in self._report.operators if "+" not in name}
        taken = self._taken | ({"attention"} if self._taken >= {"MatMul", "Softmax"} else set())
        # First the groups that hold an operator which the device takes in no other way.
        groups = sorted(
            self._patterns, key=lambda chain: alone.issuperset(name for name in chain if not name.islower())
        )
        level = list(DEPTHS).index(self._report.depth)
        for size, made in real_size_cases(taken, groups, level, self._report.seed):
            if not self._is_wanted(made):
                continue
            case = self._fitted(made)
            outcome = self._process.run(run_large_case, case)
            if outcome.ran or outcome.fault:
                _count(self._report.checks[check], outcome)
                self._count_claims(outcome)
            if outcome.fault and self._known_fault(outcome.fault, case) is None:
                self._known.append((outcome.fault, case.operators))
                message = f"with {size}: {outcome.message}"
                self._add(Failure(check, outcome.fault, message, case.name, str(case), self._save(case)))

    def _check_samples(self, check: str) -> None:
        """Run a check's jobs on a few of the cases that have passed."""
        samples = list(self._varied_samples())
        once = {"memory": _MEMORY_JOBS, "life cycle": (_life_cycle.check_closing,)}.get(check, ())
        for jobs, cases in ((once, samples[:1]), (_SAMPLE_JOBS[check], samples)):
            for job in jobs:
                for case in cases:
                    outcome = self._process.run(job, case)
                    outcome.compared = True
                    _count(self._report.checks[check], outcome)
                    if outcome.fault:
                        self._fail(check, job, case, outcome)
                        break

    def _honesty(self, check: str) -> None:
        problems = [
            (DISHONEST, f"it claimed {name} in {len(reasons)} cases, and never ran it: {reasons[0]}")
            for name, reasons in self._refused_late.items()
            if len(reasons) >= _SELDOM and name not in self._taken
        ]
        if not self._taken and not self._report.failures:
            problems.append((ACCEPTS_NOTHING, "it ran none of ONNX's node cases, and no generated graph"))
        self._conclude(check, problems)

    def _tolerance(self, check: str) -> None:
        problems = []
        loose, cases = self._zeros_pass[True], self._zeros_pass.total()
        tolerance = self._report.tolerance
        assert tolerance is not None
        if tolerance.relative + tolerance.of_peak >= 1 or loose * 2 > cases:
            message = f"all zeros would meet it in {loose} of {cases} cases: {describe_tolerance(tolerance)}"
            problems.append((BAD_TOLERANCE, message))
        elif (tally := self._total()).undecided > tally.passed + tally.failed:
            message = f"it promises nothing in {tally.undecided} cases: {describe_tolerance(tolerance)}"
            problems.append((BAD_TOLERANCE, message))
        self._conclude(check, problems)

    def _total(self) -> Tally:
        # A long sum may outgrow the promise of a device that is sound, so real sizes are left out.
        tallies = [
            dataclasses.astuple(t) for check, t in self._report.checks.items() if check != "real sizes"
        ]
        return Tally(*map(sum, zip(*tallies, strict=True)))

    def _conclude(self, check: str, problems: list[tuple[str, str]]) -> None:
        self._report.checks[check] = Tally(passed=int(not problems), failed=len(problems))
        self._report.failures += [Failure(check, fault, message) for fault, message in problems]

    def _fitted(self, case: Case) -> Case:
        assert self._report.tolerance is not None
        return within_limit(case, self._report.tolerance.limit)

    def _try(self, check: str, cases: list[Case]) -> dict[str, set[str]]:
        """Run cases in batches, and return the operators that ran on the device, by the name of the case."""
        ran = {}
        waiting = iter(cases)
        batch: list[Case] = []
        while batch := list(
            itertools.islice(filter(self._is_wanted, itertools.chain(batch, waiting)), _BATCH)
        ):
            outcomes = self._process.run_until_fault(run_case, batch)
            for case, outcome in zip(batch, outcomes, strict=False):
                ran[case.name] = _operators(outcome.ran)
                self._record(check, case, outcome)
            batch = batch[len(outcomes) :]
        return ran

    def _is_wanted(self, case: Case) -> bool:
        held = case.operators
        if any(fault in (CRASH, HANG) and operators <= held for fault, operators in self._known):
            return False
        return not self._report.only or not held.isdisjoint(self._report.only)

    def _record(self, check: str, case: Case, outcome: Outcome) -> None:
        for name, reason in outcome.refused_late.items():
            self._refused_late.setdefault(name, []).append(reason)
        if not outcome.ran and not outcome.fault:
            return
        self._taken |= _operators(outcome.ran)
        _count(self._report.checks[check], outcome)
        if outcome.fault:
            outcome.ran = self._fail(check, run_case, case, outcome) or outcome.ran
        else:
            if outcome.zeros_pass is not None:
                self._zeros_pass[outcome.zeros_pass] += 1
            if outcome.compared and case.is_plain and case.feeds[0]:
                self._samples.append((case, frozenset(_operators(outcome.ran))))
        self._count_claims(outcome)

    def _count_claims(self, outcome: Outcome) -> None:
        for name, types in outcome.ran.items():
            support = self._report.operators.setdefault(name, Support())
            support.types = sorted({*support.types, *types})
            _count(support, outcome)

    def _varied_samples(self) -> Iterator[Case]:
        """Cases that passed and cover the most operators. Those with more weights go first."""
        covered: set[str] = set()
        left = [sample for sample in self._samples if len(sample[0].feeds) > 1] or list(self._samples)
        for _ in range(min(self._depth.samples, len(left))):
            scores = [(len(ran - covered), len(case.model.graph.initializer)) for case, ran in left]
            case, ran = left.pop(scores.index(max(scores)))
            covered |= ran
            yield case

    def _fail(self, check: str, job: Job, case: Case, outcome: Outcome) -> dict[str, set[str]]:
        """Shrink and report a failure, unless it is known. Returns the claims that are to blame."""
        fault, last = outcome.fault, outcome

        def still_fails(candidate: Case) -> bool:
            nonlocal last
            found = self._process.run(job, candidate)
            last = found if found.fault == fault else last
            return found.fault == fault

        def passes(candidate: Case) -> bool:
            found = self._process.run(run_case, candidate)
            return found.compared and not found.fault

        if (same := self._known_fault(fault, case)) is not None:
            return {name: types for name, types in outcome.ran.items() if same & _operators([name])}
        if job not in _MEMORY_JOBS:
            case = shrink(case, still_fails, _SHRINK_ATTEMPTS.get(fault, 150 if job is run_case else 25))
        self._known.append((fault, case.operators))
        named, evidence = diagnose(case, passes) if fault == WRONG_RESULT else (fault, "")
        message = "; ".join(filter(None, (evidence, last.message)))
        details = () if job in _MEMORY_JOBS else (case.name, str(case), self._save(case))
        self._add(Failure(check, named, message, *details))
        return last.ran or {name: set() for name in case.operators}

    def _known_fault(self, fault: str, case: Case) -> frozenset[str] | None:
        """The operators of an earlier failure that explains this one, if there is any."""
        return next((held for known, held in self._known if known == fault and held <= case.operators), None)

    def _add(self, failure: Failure) -> None:
        self._report.failures.append(failure)
        deaths = sum(known in (CRASH, HANG) for known, _ in self._known)
        if len(self._report.failures) >= _MOST_FAILURES or deaths >= _MOST_DEATHS:
            raise _Enough

    def _save(self, case: Case) -> Path | None:
        if self._folder is not None:
            name = f"{self._report.device}-{len(self._report.failures) + 1}-{case.name}"
            with contextlib.suppress(OSError):  # the report matters more
                return case.save(self._folder / re.sub(r"[^\w-]", "_", name))
        return None


def _operators(claims: Iterable[str]) -> set[str]:
    return {name for claim in claims for name in claim.split("+")}


def _count(tally: Tally, outcome: Outcome) -> None:
    if outcome.fault:
        tally.failed += 1
    elif outcome.compared:
        tally.passed += 1
    else:
        tally.undecided += 1
