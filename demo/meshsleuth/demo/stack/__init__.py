"""Ten small services that know nothing of meshsleuth. Money is in cents throughout."""

CALLEES = {
    "web": ("auth", "trading", "market", "exchange"),
    "auth": ("config", "accounts"),
    "trading": ("config", "orders"),
    "market": ("config", "orders", "quotes", "accounts"),
    "exchange": ("config", "compliance", "accounts"),
    "orders": ("config", "quotes", "accounts"),
    "quotes": ("config",),
    "compliance": ("config",),
    "accounts": (),
    "config": (),
}
