"""The feature store view that the image ablation uses."""

import numpy as np

from tests.helpers import generate_dialogs, tokenize_dialogs
from vdpcr.features.swapped_images import SwappedImageStore
from vdpcr.inference.rank import score_rounds


def test_swapped_store_permutes_images_without_fixed_points(model, store, tmp_path):
    dialogs = tokenize_dialogs(generate_dialogs(), model, tmp_path)
    image_ids = dialogs.image_ids.tolist()
    swapped_store = SwappedImageStore(store.path, image_ids)
    ids_by_features = {store.read(id_, "features").tobytes(): id_ for id_ in image_ids}
    swapped_ids = [
        ids_by_features[swapped_store.read(id_, "features").tobytes()] for id_ in image_ids
    ]
    assert sorted(swapped_ids) == sorted(image_ids) and np.not_equal(swapped_ids, image_ids).all()
    scores = [score_rounds(model, dialogs, source).values for source in (store, swapped_store)]
    assert not np.allclose(*scores)
