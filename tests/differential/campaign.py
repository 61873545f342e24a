"""Try a range of seeds: ``python -m tests.differential.campaign FIRST COUNT``.

They run in a child process, so that a crash is the failure of one seed under one setup.
"""

import argparse
import dataclasses
import functools
import multiprocessing
import signal
import sys
from pathlib import Path

import benchmarks  # noqa: F401 - switches off ONNX Runtime's telemetry
from tensorbus.testing.conformance.checks._shrink import shrink
from tests.differential.graphs import case_for
from tests.differential.judge import Judge
from tests.differential.setups import setups_for, setups_without_code

_PATIENCE_SECONDS = 300


@dataclasses.dataclass
class Outcome:
    """`compared` is false if ONNX Runtime refused every request."""

    seed: int
    fault: str = ""
    compared: bool = False
    steps: frozenset = frozenset()


def outcomes(seeds, folder=None, *, cases=case_for, setups=setups_for):
    """One for each seed. Failing graphs are shrunk, and saved in `folder`."""
    context, left = multiprocessing.get_context("spawn"), list(seeds)
    while left:
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(left, folder, cases, setups, writer))
        child.start()
        writer.close()
        doing = "at the start"
        try:
            while left:
                if not reader.poll(_PATIENCE_SECONDS):
                    yield Outcome(left.pop(0), f"no answer {doing}")
                    break
                if isinstance(message := reader.recv(), str):
                    doing = message
                else:
                    del left[0]
                    yield message
        except EOFError:
            child.join()
            end = signal.Signals(-child.exitcode).name if child.exitcode < 0 else f"exit {child.exitcode}"
            yield Outcome(left.pop(0), f"{end} {doing}")
        finally:
            child.kill()
            child.join()
            reader.close()


def _work(seeds, folder, cases, setups, pipe):
    for seed in seeds:
        pipe.send("in the generator or ONNX Runtime")
        judge, fault = Judge(cases(seed)), ""
        for setup in setups(seed):
            pipe.send(f"under {setup} in {judge.case}")
            if fault := judge.fault(setup):
                pipe.send(f"while shrinking, after {fault} under {setup} in {judge.case}")
                fault = _shrunk(judge, setup, folder)
                break
        compared = any(answer is not None for answer in judge.answers)
        pipe.send(Outcome(seed, fault, compared, frozenset(judge.steps)))


def _shrunk(judge, setup, folder):
    feeds = [feed for feed, answer in zip(judge.case.feeds, judge.answers, strict=True) if answer is not None]
    case = dataclasses.replace(judge.case, feeds=feeds)
    small = shrink(case, lambda candidate: bool(Judge(candidate).fault(setup)), attempts=40)
    if folder is not None:
        small.save(Path(folder, small.name))
    return f"{Judge(small).fault(setup) or 'a fault that did not recur'} under {setup} in {small}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="where to write the failing graphs")
    parser.add_argument("--isa", help="keep to one instruction set")
    parser.add_argument("--no-jit", action="store_true", help="try only the core, which is much quicker")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    setups = setups_without_code if arguments.no_jit else functools.partial(setups_for, isa=arguments.isa)
    faults = compared = 0
    for outcome in outcomes(seeds, arguments.save, setups=setups):
        faults, compared = faults + bool(outcome.fault), compared + outcome.compared
        if outcome.fault:
            print(f"seed {outcome.seed}: {outcome.fault}", flush=True)
        if outcome.seed % 100 == 99:
            print(f"up to seed {outcome.seed}", file=sys.stderr, flush=True)
    print(f"{compared} of {arguments.count} graphs compared, {faults} failed")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
