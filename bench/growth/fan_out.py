"""A parent with 1,000 children, and one with 10,000."""

import time

from bench.growth.rig import median_of


def fan_out(rig):
    def cost(children):
        since = time.time()
        ids = rig.start("parent", 1, input=children)
        seconds = rig.seconds_to_end(ids, since)
        claims = rig.value("select count(distinct epoch) from noeta.events where task_id = %s and epoch > 0", ids[0])
        assert claims == 2, f"the parent was claimed {claims} times: once to spawn and once to join would do"
        return seconds / children * 1e6

    with rig.workers():
        return {f"µs a child, of {count:,}": median_of(lambda count=count: cost(count)) for count in (1000, 10_000)}
