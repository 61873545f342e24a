"""The kit as a test class."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tensorbus.testing.conformance._kit import FAILURES_FOLDER, check_device
from tensorbus.testing.conformance._report import ConformanceReport


class DeviceConformance:
    """Inherit from this in a test module, and set `device`. The kit runs once, and each check is a test.

    The attributes are the arguments of `check_device`.
    """

    device: ClassVar[Any] = None
    options: ClassVar[Mapping[str, Any]] = {}
    depth: ClassVar[str] = "default"
    seed: ClassVar[int] = 0
    timeout: ClassVar[float] = 60
    failures: ClassVar[Any] = FAILURES_FOLDER

    _report: ClassVar[ConformanceReport]

    @classmethod
    def report(cls) -> ConformanceReport:
        """What the kit found, for tests of your own, such as one on the operators that are supported."""
        if "_report" not in vars(cls):
            cls._report = check_device(
                cls.device,
                cls.options,
                depth=cls.depth,
                seed=cls.seed,
                timeout=cls.timeout,
                failures=cls.failures,
            )
        return cls._report

    def test_node_cases(self) -> None:
        self._expect("node cases")

    def test_patterns(self) -> None:
        self._expect("patterns")

    def test_random_graphs(self) -> None:
        self._expect("random graphs")

    def test_real_sizes(self) -> None:
        self._expect("real sizes")

    def test_memory(self) -> None:
        self._expect("memory")

    def test_life_cycle(self) -> None:
        self._expect("life cycle")

    def test_loss(self) -> None:
        self._expect("loss")

    def test_asynchrony(self) -> None:
        self._expect("asynchrony")

    def test_threads(self) -> None:
        self._expect("threads")

    def test_honesty(self) -> None:
        self._expect("honesty")

    def test_tolerance(self) -> None:
        self._expect("tolerance")

    def _expect(self, check: str) -> None:
        __tracebackhide__ = True
        report = self.report()
        tally = report.checks[check]
        if found := [str(failure) for failure in report.failures if failure.check == check]:
            raise AssertionError("\n".join(found))
        if tally.failed:
            raise AssertionError(f"{tally.failed} case(s) fail in a way that an earlier check reports")
        if not report.complete and not tally.passed:
            raise AssertionError("not run, since the kit stopped at the failures of another check")
