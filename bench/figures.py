"""Takes turns among the subjects, and prints what they measured."""

import statistics
import time
from collections.abc import Callable, Mapping

# Each sample starts on a quiet machine: spares are refilled, and the last subject has settled.
SETTLE_SECONDS = 0.7


def interleaved(
    subjects: Mapping[str, Callable[[], float]], rounds: int, settle: float = SETTLE_SECONDS
) -> dict[str, list[float]]:
    """Each subject's samples. The order rotates, and the first round only warms up."""
    names = list(subjects)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round in range(rounds + 1):
        for name in names[round % len(names) :] + names[: round % len(names)]:
            time.sleep(settle)
            samples[name].append(subjects[name]())
    return {name: values[1:] for name, values in samples.items()}


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def report(title: str, samples: Mapping[str, list[float]]) -> None:
    """Seconds, as milliseconds. The ratio is the first subject's median over each other's."""
    ours = statistics.median(next(iter(samples.values())))
    print(f"\n{title}")
    for name, values in samples.items():
        median, p95 = statistics.median(values), percentile(values, 0.95)
        figures = f"median {median * 1000:8.1f} ms   p95 {p95 * 1000:8.1f} ms   n={len(values):<3}"
        print(f"  {name:<44}{figures} first/this {ours / median:5.2f}", flush=True)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
