"""Predict communication and step time on GPU clusters, and rank parallel strategies.

Each command is a function. It takes the command's flags as keywords, and returns what --json prints:

    hopcast.plan(cluster="dgx-h100:8", model="llama-3.1-70b", seq_len=8192, global_batch=256)["plans"][0]
"""

from hopcast import _commands
from hopcast._commands import InputError, InputWarning

_description = _commands.call(["--describe"])
__version__ = _description["version"]
# `from hopcast import *` must not hide the built-in list.
__all__ = ["InputError", "InputWarning", *(name for name in _description["commands"] if name != "list")]
globals().update({name: _commands.function(name, entry) for name, entry in _description["commands"].items()})
