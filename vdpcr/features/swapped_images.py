"""A view of a feature store in which every dialog has another dialog's image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore


class SwappedImageStore(FeatureStore):
    """Permutes `image_ids` by one random cycle, with a fixed seed, so no id maps to itself."""

    def __init__(self, path: Path, image_ids: Sequence[int]) -> None:
        super().__init__(path)
        self.check_image_ids(image_ids, "the image ablation")
        if len(image_ids) < 2:
            raise InputError("Swapping images needs at least 2 dialogs. Increase max_dialogs.val.")
        cycle = np.random.default_rng(0).permutation(sorted(image_ids)).tolist()
        self._rows = {image_id: self._rows[cycle[i - 1]] for i, image_id in enumerate(cycle)}
