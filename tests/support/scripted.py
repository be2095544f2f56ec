"""Short names for the scripted model. It is loaded by its path, since workers of 0.1.0, which lacks it, run it too."""

from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_spec = spec_from_file_location("scripted", Path(__file__).parents[2] / "noeta_pg" / "testing" / "_scripted.py")
_module = module_from_spec(_spec)
_spec.loader.exec_module(_module)

Scripted = _module.ScriptedModel
call = Scripted.call


def flattened(messages):
    return list(_module._flattened(messages))
