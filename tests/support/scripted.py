"""Short names for the scripted model."""

from noeta_pg.testing import ScriptedModel
from noeta_pg.testing._scripted import _flattened

Scripted = ScriptedModel
call = ScriptedModel.call


def flattened(messages):
    return list(_flattened(messages))
