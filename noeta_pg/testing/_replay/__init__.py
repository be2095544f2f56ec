"""Runs an app's code against tasks' logs, with no effect, to see which tasks it would stop.

_live reads logs from a database, and _files saves and loads them. Both give the `Log` of _logs. _rehearsal replays one,
and _check decides what that means for the whole run.
"""
