"""Say how strongly a count of hits speaks against chance, as a log-likelihood ratio.

A ratio of 2 comes by chance about once in 40 tries, one of 4 once in 400, and one of 10 once in
250,000. Thresholds elsewhere are on this scale.
"""

import math


def log_likelihood(hits: float, trials: float, chance: float | None = None) -> float:
    """Of so many hits, by default under the chance that fits them best."""
    if not trials:
        return 0.0
    chance = hits / trials if chance is None else chance
    return (hits * math.log(chance) if hits else 0.0) + (
        (trials - hits) * math.log(1 - chance) if hits < trials else 0.0
    )


def log_likelihood_ratio(hits: float, trials: float, chance: float) -> float:
    """For more hits than a known chance gives."""
    if hits <= chance * trials:
        return 0.0
    return log_likelihood(hits, trials) - log_likelihood(hits, trials, chance)


def rise_ratio(hits: float, trials: float, usual_hits: float, usual_trials: float) -> float:
    """The same, against a chance that is itself known only from a sample."""
    if hits * usual_trials <= usual_hits * trials:
        return 0.0
    apart = log_likelihood(hits, trials) + log_likelihood(usual_hits, usual_trials)
    return apart - log_likelihood(hits + usual_hits, trials + usual_trials)
