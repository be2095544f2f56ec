"""What the worker does for Django and SQLAlchemy. Neither is imported unless the program has imported it.

_release  gives back the connections that they keep for a step's thread
_running  is the transaction whose function is running, and what an ORM leaves with it
_escapes  refuses a write that would bypass that transaction
_joining  lets an ORM into it, for `noeta_pg.django` and `noeta_pg.sqlalchemy`
"""

from noeta_pg._orms._escapes import watch_for_escapes
from noeta_pg._orms._release import connections_released
from noeta_pg._orms._running import Running, identify, identify_async

__all__ = ["Running", "connections_released", "identify", "identify_async", "watch_for_escapes"]
