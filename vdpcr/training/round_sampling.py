"""Which round of a dialog an epoch trains on."""

import numpy as np

from vdpcr.data.dialogs import Dialogs
from vdpcr.errors import InputError


class RoundSampler:
    """Samples a dialog's rounds without replacement across epochs."""

    def __init__(self, dialogs: Dialogs, seed: int) -> None:
        self._round_indices, self._seed = dialogs.answered_round_indices, seed
        if not len(self._round_indices):
            raise InputError(
                f"{dialogs.source}: no round has a gt_index. Train on a labeled split."
            )
        _, starts = np.unique(dialogs.round_image_ids[self._round_indices], return_index=True)
        self._offsets = np.append(np.sort(starts), len(self._round_indices))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def get_rounds(self, dialog_index: int) -> np.ndarray:
        return self._round_indices[self._offsets[dialog_index] : self._offsets[dialog_index + 1]]

    def sample(self, dialog_index: int, epoch: int) -> int:
        rounds = self.get_rounds(dialog_index)
        cycle, position = divmod(epoch, len(rounds))
        rng = np.random.default_rng([self._seed, 2, dialog_index, cycle])
        return int(rng.permutation(rounds)[position])
