"""10,000 timers that are due at the same moment."""

import time
from datetime import UTC, datetime

COUNT = 10_000


def timers(rig):
    due = time.time() + 20
    with rig.workers():
        rig.until(ids := rig.start("alarm", COUNT, input=datetime.fromtimestamp(due, UTC).isoformat()), "waiting")
        assert time.time() < due, "they were not all waiting in time"
        rig.until(ids, "ended")
    late = [fired - due for (fired,) in rig.db.execute("select result from noeta.tasks where outcome = 'completed'")]
    return {
        "fired": len(late),
        "fired early": sum(seconds < 0 for seconds in late),
        "the first was late by, ms": min(late) * 1000,
        "the last was late by, ms": max(late) * 1000,
    }
