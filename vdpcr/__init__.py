"""Visual dialog helped by pronoun coreference."""

from typing import TYPE_CHECKING

from vdpcr.errors import InputError

if TYPE_CHECKING:
    import torch

    from vdpcr.api.loaded_model import LoadedModel, Location
    from vdpcr.config import Precision
    from vdpcr.history_rules import HistoryRule

__all__ = ["InputError", "load"]


def load(
    model: "Location",
    *,
    features: "Location | None" = None,
    resolver: "Location | None" = None,
    detector: str | None = None,
    precision: "Precision" = "auto",
    history_rule: "HistoryRule | str | None" = None,
    device: "torch.device | str | None" = None,
) -> "LoadedModel":
    """Open a model directory, or a model on the Hugging Face Hub by its id.

    With `features`, a feature store, an image may be given by its id. `resolver` replaces the
    model's own, and `detector` says where its detector is now, if that has moved. A model that
    was trained with a user's rule needs it as `history_rule`: the function, or `FILE.py:FUNCTION`.
    `device` is `cpu`, `cuda` or `cuda:N`; by default, a GPU if there is one.
    """
    from vdpcr.api.loaded_model import LoadedModel  # Importing torch would slow every command.

    return LoadedModel(model, features, resolver, detector, precision, history_rule, device)
