"""The examples' scorer, tower and loss, in a module that a pickle and the command can import."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
_code = {}
for _name in ("own_scorer.py", "own_tower.py"):
    _code |= runpy.run_path(str(EXAMPLES / _name))
ItemKNN, AttentionTower, hinge_loss = _code["ItemKNN"], _code["AttentionTower"], _code["hinge_loss"]
for _value in (ItemKNN, AttentionTower, hinge_loss):
    _value.__module__ = __name__
