"""The heads by the names that a model folder stores. A user's is named `module:Class`."""

import os
import sys

from pathmlm import plugins
from pathmlm.errors import InputError
from pathmlm.model.heads.base import Head
from pathmlm.model.heads.crf import CRFHead
from pathmlm.model.heads.length import LengthHead, LengthRegression
from pathmlm.model.heads.order import OrderHead
from pathmlm.model.heads.recurrent import RecurrentHead
from pathmlm.model.heads.spans import SpanHead
from pathmlm.model.heads.value import ValueHead

HEADS: dict[str, type[Head]] = {
    "length": LengthHead,
    "length_regression": LengthRegression,
    "crf": CRFHead,
    "order": OrderHead,
    "spans": SpanHead,
    "recurrent": RecurrentHead,
    "value": ValueHead,
}


def head_class(name: str) -> type[Head]:
    """A built-in head, or a user's."""
    found = HEADS.get(name) or plugins.find("head", name.replace(":", "."), HEADS).function
    if not (isinstance(found, type) and issubclass(found, Head)):
        raise InputError(f"head {name} is not a subclass of pathmlm.Head. Name one as module.Class.")
    return found


def check_trusted(name: str) -> None:
    """Refuse a stored head unless the user has imported or named its module. Opening a model must run no new code."""
    module = name.rpartition(":")[0].replace(":", ".")
    trusted = module in sys.modules or module in os.environ.get("PATHMLM_HEADS", "").split(",")
    if name not in HEADS and not trusted:
        raise InputError(
            f"the model has the head {name}, which is not part of pathmlm. If you trust '{module}', import it "
            f"before opening the model, or set PATHMLM_HEADS={module}."
        )
