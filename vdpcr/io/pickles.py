"""Unpickling without arbitrary code execution."""

import pickle
from collections import OrderedDict
from typing import Any


class ForbiddenGlobalError(pickle.UnpicklingError):
    """The pickle may be valid, but loading it would import and call the global that it names."""

    def __init__(self, global_name: str) -> None:
        super().__init__(f"a pickle that refers to {global_name}, and only plain data is read")


class RestrictedUnpickler(pickle.Unpickler):
    """Unpickles containers, strings and numbers, and nothing that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # Protocol 2 serializes bytes as this call.
            return lambda text, encoding: str(text).encode("latin-1")
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        raise ForbiddenGlobalError(f"{module}.{name}")
