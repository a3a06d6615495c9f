"""The mitmproxy layers that carry bytes, and the connection handler that runs them."""
