"""Score a ranking against the truth. A tie is shared out, as if it were broken by chance."""


def hit(ranking, service, top=1):
    """Return the chance that the service is among the first `top`. Ochiai's zeros do not count."""
    entries = [entry for entry in ranking["ranking"] if entry["score"] > 0]
    place = next((entry["rank"] for entry in entries if entry["service"] == service), None)
    if place is None:
        return 0.0
    tied = sum(entry["rank"] == place for entry in entries)
    return max(0, min(tied, top - place + 1)) / tied
