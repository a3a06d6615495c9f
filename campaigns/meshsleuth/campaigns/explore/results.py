from meshsleuth.contracts.api.exploration import (
    CircuitBreaker,
    Dependency,
    Exploration,
    FindingDetail,
    FindingKind,
    Operation,
    State,
    TrialKind,
    Unreached,
)

__all__ = [
    "CircuitBreaker",
    "Dependency",
    "Exploration",
    "FindingDetail",
    "FindingKind",
    "Operation",
    "State",
    "TrialKind",
    "Unreached",
]
