"""The worker: claims tasks, keeps their leases, and runs their handlers. It knows nothing of workflows or agents."""

from noeta_pg.worker._claim import Claim
from noeta_pg.worker._kept import KeptClaim
from noeta_pg.worker._signals import Signal
from noeta_pg.worker._worker import Worker

__all__ = ["Claim", "KeptClaim", "Signal", "Worker"]
