"""Pass rates and their differences, with 95% intervals."""

from collections import Counter
from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean

from turnkeeper.evals.reporting.report import Rate, Trial

_TAIL = 0.025
_KS = (1, 2, 3, 5, 10, 20, 50, 100)


def rate_interval(passes: int, trials: int) -> tuple[float, float]:
    """Return Clopper and Pearson's interval, which holds with few trials and at 0% or 100%."""
    from scipy.special import betaincinv

    low = betaincinv(passes, trials - passes + 1, _TAIL) if passes else 0
    high = betaincinv(passes + 1, trials - passes, 1 - _TAIL) if passes < trials else 1
    return float(low), float(high)


def pass_at(k: int, passes: int, trials: int) -> float:
    """Return the chance that at least one of k trials passes, estimated without bias."""
    return 1 - pass_all(k, trials - passes, trials)


def pass_all(k: int, passes: int, trials: int) -> float:
    """Return pass^k: the chance that all of k trials pass."""
    return comb(passes, k) / comb(trials, k)


def paired_interval(gained: int, lost: int, pairs: int) -> tuple[float, float]:
    """Return Bonett and Price's interval for the difference of two rates.

    It has a width even if no pair differs.
    """
    up = (gained + 1) / (pairs + 2)
    down = (lost + 1) / (pairs + 2)
    margin = NormalDist().inv_cdf(1 - _TAIL) * sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    return max(up - down - margin, -1), min(up - down + margin, 1)


def percent(rate: float, sign: str = "") -> str:
    """Format a rate. Rounding never makes 199 of 200 read as all, or 1 of 300 as none."""
    digits = next(
        (n for n in range(4) if round(abs(rate) * 100, n) not in (0, 100)), 0 if rate % 1 == 0 else 4
    )
    return f"{rate:{sign}.{digits}%}"


def compute_rate(scenarios: Sequence[Sequence[Trial]]) -> Rate:
    """Compute the rate over each scenario's trials. pass@k and pass^k are means over the scenarios."""
    count = Counter(trial.status for trials in scenarios for trial in trials)
    judged = count["passed"] + count["failed"]
    tallies = [(sum(t.passed for t in trials), sum(t.judged for t in trials)) for trials in scenarios]
    tallies = [(passes, trials) for passes, trials in tallies if trials]
    fewest = min((trials for _, trials in tallies), default=0)
    ks = sorted(k for k in {*_KS, min(fewest, _KS[-1])} if 0 < k <= fewest)
    return Rate(
        passed=count["passed"],
        failed=count["failed"],
        errors=count["error"],
        blocked=count["blocked"],
        pass_rate=count["passed"] / judged if judged else None,
        interval=rate_interval(count["passed"], judged) if judged else None,
        pass_at_k={k: fmean(pass_at(k, *tally) for tally in tallies) for k in ks},
        pass_all_k={k: fmean(pass_all(k, *tally) for tally in tallies) for k in ks},
    )
