"""Writers of the same two images in each published layout. Each returns the file's path."""

import base64
import pickle
import zipfile

import h5py
import lmdb
import numpy as np

_RNG = np.random.default_rng(0)
IMAGE_IDS = [581929, 42]
FEATURES = _RNG.random((2, 40, 8), np.float32)
BOXES = np.tile(np.float32([10, 20, 110, 70]), (2, 40, 1))
CLASS_PROBS = _RNG.random((2, 40, 5), np.float32)


def encode_array(array):
    return base64.b64encode(array.tobytes()).decode()


def write_tsv(directory):
    rows = [
        f"{image_id}\t200\t100\t40\t{encode_array(boxes)}\t{encode_array(features)}"
        for image_id, boxes, features in zip(IMAGE_IDS, BOXES, FEATURES, strict=True)
    ]
    path = directory / "source.tsv"
    path.write_text("\r\n\r\n".join(rows), encoding="utf-8-sig")
    return path


def write_zipped_tsv(directory):
    with zipfile.ZipFile(path := directory / "source.zip", "w") as archive:
        archive.write(write_tsv(directory), "trainval/source.tsv")
    return path


def write_lmdb(directory, extra_value=None):
    path = directory / "source.lmdb"
    with lmdb.open(str(path)) as database, database.begin(write=True) as transaction:
        keys = [b"%d" % image_id for image_id in IMAGE_IDS]
        transaction.put(b"keys", pickle.dumps(keys, protocol=2))
        arrays = {"features": FEATURES, "boxes": BOXES, "cls_prob": CLASS_PROBS}
        for index, key in enumerate(keys):
            record = {"image_id": key.decode(), "image_h": 100, "image_w": 200, "num_boxes": 40}
            record |= {name: encode_array(array[index]) for name, array in arrays.items()}
            transaction.put(key, pickle.dumps(record | {"extra": extra_value}))
    return path / "data.mdb"


def write_starter_hdf5(directory):
    with h5py.File(path := directory / "source.h5", "w") as file:
        file.update(features=FEATURES, image_id=np.float32(IMAGE_IDS))
    return path


def write_vd_bert_hdf5(directory):
    with h5py.File(path := directory / "source.hdf5", "w") as file:
        file.update(image_ids=IMAGE_IDS, features=FEATURES, boxes=BOXES)
        file.update(classes=CLASS_PROBS.argmax(axis=2), scores=CLASS_PROBS.max(axis=2))
    return path


WRITERS = [write_tsv, write_zipped_tsv, write_lmdb, write_starter_hdf5, write_vd_bert_hdf5]
