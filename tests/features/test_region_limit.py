"""Images with more regions than the 36 that a model reads."""

import h5py
import numpy as np
import pytest

from tests.helpers import run_vdpcr
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore, Regions, write_store
from vdpcr.models.backbones import vd_bert, vilbert


@pytest.mark.parametrize(
    "read_image", [vilbert.read_image, vd_bert.read_image], ids=["vilbert", "vd_bert"]
)
@pytest.mark.parametrize("has_boxes", [True, False])
def test_grid_of_more_than_36_cells_is_rejected(read_image, has_boxes, tmp_path):
    corners = np.indices((14, 14)).reshape(2, -1).T[:, ::-1] * 16.0
    boxes = np.hstack([corners, corners + 16]) if has_boxes else None
    write_store(tmp_path / "store.h5", [("", Regions(7, np.ones((196, 4)), boxes, (224, 224)))])
    with pytest.raises(InputError, match="image 7 has 196 regions"):
        read_image(FeatureStore(tmp_path / "store.h5"), 7)


def test_import_counts_images_with_more_than_36_regions(tmp_path):
    with h5py.File(tmp_path / "source.h5", "w") as file:
        file["image_id"], file["features"] = [1, 2], np.ones((2, 37, 4))
    output = run_vdpcr("features", "import", tmp_path / "source.h5", "-o", tmp_path / "store.h5")
    assert "2 have over 36 regions" in output
