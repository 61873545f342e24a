"""Native code that runs a list of calls, and the loop of a worker thread.

A shared call is cut into chunks, and each thread gets a range of them. It takes its own from the front, then
other threads' from the back. The caller waits for chunks, never for threads, so a worker that is asleep,
descheduled or lost in a fork only costs its help.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import ABSOLUTE, FAILED
from tensorbus_cpu._jit.library import Routine
from tensorbus_cpu._jit.llvm import BOOL, I32, I64, Function, Pointer, Value, select
from tensorbus_cpu._jit.target import Target

# A call's record: its length in words, then these, then the arguments.
LENGTH, CODE, ITEMS, CHUNKS, ARGUMENTS = range(5)

# A pool: fields that change at different times are a cache line apart. Then comes a seat for each thread.
THREADS, STOP, ACQUIRE, RELEASE, YIELD = range(5)
BUSY, RECORD, BASES = range(16, 19)
DONE = 32
SEATS = 48
RANGE, ASLEEP, LOCK = range(3)
SEAT_WORDS = 16

_SPINS_BEFORE_SLEEP = 4096
_SPINS_BETWEEN_YIELDS = 512
_FLUSH_DENORMALS = 0x8040  # FTZ and DAZ


@dataclass(frozen=True)
class RunCalls(Routine):
    """Runs a list of kernel calls, and shares the large ones with a thread pool.

    Takes the first record and how many, the table of bases, and a pool or 0.

    Returns 0, or the number of the call that failed, counting from 1.
    """

    def generate(self, target: Target) -> Function:
        f = Function(target, 4)
        first, count, bases_address, pool_address = f.parameters
        bases = f.at(bases_address, I64)
        bases[FAILED], bases[ABSOLUTE] = 0, 0

        pool = f.at(pool_address, I64)
        has_pool = f.variable(f.constant(BOOL, 0))
        with f.when(pool_address.ne(0)):
            has_pool.value = (pool + BUSY).compare_and_swap(f.index(0), f.index(1))

        position, done = f.variable(0), f.variable(0)
        with _denormals_flushed(f), f.repeat_while(lambda: (done.value < count) & bases[FAILED].eq(0)):
            record = f.at(first, I64) + position.value
            for shared in f.branch(has_pool.value & (record[CHUNKS] > 1)):
                if shared:
                    _share(f, pool, record, bases)
                else:
                    f.call(
                        record[CODE],
                        I64,
                        (record + ARGUMENTS).address(),
                        bases.address(),
                        "i64 0",
                        record[ITEMS],
                    )
            position.value += record[LENGTH]
            done.value += 1

        with f.when(has_pool.value):
            (pool + BUSY).atomic("xchg", 0)
        f.finish(select(bases[FAILED].eq(0), 0, done.value))
        return f


@dataclass(frozen=True)
class Work(Routine):
    """A worker thread's loop. It takes chunks until the pool stops, and sleeps after a brief spin.

    Its arguments are the pool and the number of the thread's seat.
    """

    def generate(self, target: Target) -> Function:
        f = Function(target, 2)
        pool, me = f.at(f.parameters[0], I64), f.parameters[1]
        seat = _seat(pool, me)
        spins = f.variable(0)
        with _denormals_flushed(f), f.repeat_while(lambda: (pool + STOP).atomic_load().eq(0)):
            with f.when(_has_chunks((seat + RANGE).atomic_load())):
                _take_chunks(f, pool, me)
                spins.value = f.index(0)
            spins.value += 1
            _pause(f, pool, spins.value)
            with f.when(spins.value > _SPINS_BEFORE_SLEEP):
                (seat + ASLEEP).atomic("xchg", 1)
                with f.when((pool + STOP).atomic_load().eq(0)):
                    f.call(pool[ACQUIRE], I32, seat[LOCK], "i32 1")
                spins.value = f.index(0)
        return f


@dataclass(frozen=True)
class Stop(Routine):
    """Makes the workers of a pool return. Its argument is the pool."""

    def generate(self, target: Target) -> Function:
        f = Function(target, 1)
        pool = f.at(f.parameters[0], I64)
        (pool + STOP).atomic("xchg", 1)
        for thread in f.range(1, pool[THREADS]):
            _wake(f, pool, _seat(pool, thread))
        return f


def _seat(pool: Pointer, thread: Value) -> Pointer:
    return pool + (thread * SEAT_WORDS + SEATS)


def _has_chunks(chunks: Value) -> Value:
    """Whether a range of chunks is not empty. It is one word: its start above, and its end below."""
    return (chunks >> 32) < (chunks & 0xFFFFFFFF)


def _share(f: Function, pool: Pointer, record: Pointer, bases: Pointer) -> None:
    threads, chunks = pool[THREADS], record[CHUNKS]
    pool[RECORD], pool[BASES], pool[DONE] = record.address(), bases.address(), 0
    for thread in f.range(0, threads):
        start, end = chunks * thread // threads, chunks * (thread + 1) // threads
        (_seat(pool, thread) + RANGE).atomic("xchg", (start << 32) | end)
        with f.when(start < end):
            _wake(f, pool, _seat(pool, thread))
    _take_chunks(f, pool, f.index(0))
    spins = f.variable(0)
    with f.repeat_while(lambda: (pool + DONE).atomic_load() < chunks):
        spins.value += 1
        _pause(f, pool, spins.value)


def _take_chunks(f: Function, pool: Pointer, me: Value) -> None:
    threads = pool[THREADS]
    for distance in f.range(0, threads):
        own = distance.eq(0)
        word = _seat(pool, (me + distance) % threads) + RANGE
        seen = f.variable(word.atomic_load())
        with f.repeat_while(lambda: _has_chunks(seen.value)):  # noqa: B023
            old = seen.value
            with f.when(word.compare_and_swap(old, select(own, old + (1 << 32), old - 1))):
                # The call cannot end while this chunk is open, so only now is it safe to read.
                chunk = select(own, old >> 32, (old & 0xFFFFFFFF) - 1)
                record = f.at(pool[RECORD], I64)
                begin, end = (record[ITEMS] * edge // record[CHUNKS] for edge in (chunk, chunk + 1))
                f.call(record[CODE], I64, (record + ARGUMENTS).address(), pool[BASES], begin, end)
                (pool + DONE).atomic("add", 1)
            seen.value = word.atomic_load()


def _wake(f: Function, pool: Pointer, seat: Pointer) -> None:
    with f.when((seat + ASLEEP).atomic_load().ne(0)), f.when((seat + ASLEEP).atomic("xchg", 0).ne(0)):
        f.run(pool[RELEASE], seat[LOCK])


def _pause(f: Function, pool: Pointer, spins: Value) -> None:
    if f.target.is_x86:
        f.run("llvm.x86.sse2.pause")
    elif f.target.is_arm:
        f.run("llvm.aarch64.hint", "i32 1")
    with f.when((spins % _SPINS_BETWEEN_YIELDS).eq(0)):
        f.call(pool[YIELD], I32)


@contextmanager
def _denormals_flushed(f: Function) -> Iterator[None]:
    """Treat denormal numbers as zero inside the block, since they make x86 hundreds of times slower."""
    if not f.target.is_x86:
        yield
        return
    saved, changed = f.stack(I32, 1), f.stack(I32, 1)
    f.run("llvm.x86.sse.stmxcsr", saved)
    changed[0] = saved[0] | _FLUSH_DENORMALS
    f.run("llvm.x86.sse.ldmxcsr", changed)
    yield
    f.run("llvm.x86.sse.ldmxcsr", saved)
