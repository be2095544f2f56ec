"""A handler with snapshots, woken after 100 events and after 100,000."""

import statistics
import time


def history(rig):
    figures = {}
    with rig.workers():
        for events in (100, 100_000):
            rig.until(ids := rig.start("veteran", 1, input=events), "waiting")
            for _ in range(100):  # Enough to go from one snapshot to the next, four times.
                time.sleep(0.02)
                rig.client.signal(ids[0], "go", time.monotonic())
            rig.until(ids, "waiting")
            took = [event.data for event in rig.client.events(ids[0], events) if event.type == "Took"]
            figures[f"signal to user code, ms, at {events:,} events"] = statistics.median(took) * 1000
    return figures
