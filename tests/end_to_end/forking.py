"""Steps that start processes."""

import multiprocessing
import os
import signal
import socket
import stat
import time

from noeta_pg import App

app = App()


def square(number):
    return number * number


def pooled(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        total = sum(pool.map(square, range(4)))
        pool.apply_async(time.sleep, [600])  # Leaving the block has to end this child with SIGTERM.
    return total


def signalled():
    """Each child gets its signals straight after the fork."""
    codes = set()
    for _ in range(10):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
        child.start()
        os.kill(child.pid, signal.SIGINT)
        child.terminate()
        child.join()
        codes.add(child.exitcode)
    return list(codes)


def sockets():
    """How many of this process's sockets are more than one end of a pair."""
    count = 0
    for number in range(3, 100):
        try:
            if stat.S_ISSOCK(os.fstat(number).st_mode):
                with socket.socket(fileno=os.dup(number)) as each:
                    count += bool(each.getsockname() or each.getpeername())
        except OSError:
            pass
    return count


def inherited():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return {"parent": sockets() > 0, "child": pool.apply(sockets)}


@app.workflow
async def forks(ctx, call):
    step, *args = call
    return await ctx.step(step, globals()[step], *args)
