"""noeta-pg beside its peers: `python -m bench.peers`, or `bench.peers.compare.compare()`.

The peers' environment imports this package too, and has no noeta-pg, so nothing is imported here.
"""
