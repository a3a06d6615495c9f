"""Write a share for people to read."""

import math


def percent(share: float) -> str:
    """Give whole percents, with more digits where rounding would say "none" or "all"."""
    from_the_edge = 100 * min(share, 1 - share)
    decimals = -math.floor(math.log10(from_the_edge)) if 0 < from_the_edge < 0.95 else 0
    return f"{share:.{decimals}%}"
