"""The mitmproxy layers, which read a connection's bytes and tell the monitor of each call.

HTTP/1.x and HTTP/2 have layers of their own. Every other protocol is a decoder in
`contracts/protocols/`, and the layer in `decoded/` drives them all.
"""
