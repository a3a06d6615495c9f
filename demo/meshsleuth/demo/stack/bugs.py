"""The demo's named faults. Each swaps one function of one service for a wrong one."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple


class NamedFault(NamedTuple):
    service: str
    operation: str | None
    story: str
    replaces: str | None = None
    by: Callable[..., object] | None = None


def _limit_is_missing(amount: int, limits: dict[str, int]) -> bool:
    return amount <= limits["max_exchnage"]


def _fee_table_is_unreadable() -> dict[str, int]:
    raise OSError("the fee table is locked")


def _price_underflows(base: int, spread: int) -> int:
    return base - 1000 * spread


def _balance_is_not_stored(wallet: dict[str, int], currency: str, balance: int) -> None:
    del wallet, currency, balance


FAULTS = {
    "server-error": NamedFault(
        "compliance", "POST /amounts", "answers 500", "within_limit", _limit_is_missing
    ),
    "dead-service": NamedFault("quotes", None, "is dead"),
    "hidden-exception": NamedFault(
        "config",
        "GET /settings/fees",
        "catches an exception and answers 200",
        "read_fees",
        _fee_table_is_unreadable,
    ),
    "wrong-value": NamedFault(
        "quotes", "GET /quotes/{id}", "gives some prices below zero", "price_of", _price_underflows
    ),
    "wrong-state": NamedFault(
        "accounts",
        "POST /accounts/{id}/wallet",
        "reports a balance that it does not store",
        "store_balance",
        _balance_is_not_stored,
    ),
}


def plant(name: str, service: str, module: ModuleType) -> None:
    fault = FAULTS.get(name)
    if fault is None or fault.service != service:
        return
    if fault.replaces is None:
        raise SystemExit(f"{service} has crashed, as DEMO_FAULT asks.")
    setattr(module, fault.replaces, fault.by)
