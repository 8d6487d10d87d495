"""Finding image files by id, and decoding them to RGB."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.tiny_image_encoders import SAMPLE_IMAGES, write_sample_images
from vdpcr.errors import InputError
from vdpcr.features.image_files import ImageFile, find_images

IMAGE = SAMPLE_IMAGES[0]


@pytest.mark.parametrize("encoding", ["L", "I;16", "CMYK", "RGBA", "P", "exif_rotated"])
def test_image_is_decoded_to_upright_rgb(tmp_path, encoding):
    path = tmp_path / ("1.jpg" if encoding in ("CMYK", "exif_rotated") else "1.png")
    if encoding == "exif_rotated":
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        IMAGE.rotate(90, expand=True).save(path, exif=exif, quality=95)
    elif encoding == "I;16":
        Image.fromarray(np.array(IMAGE.convert("L")).astype(np.uint16) << 8).save(path)
    else:
        IMAGE.convert(encoding).save(path)
    expected = IMAGE.convert("L").convert("RGB") if encoding in ("L", "I;16") else IMAGE
    assert np.abs(np.array(ImageFile(path).open(), float) - np.array(expected)).mean() < 15


def test_transparent_pixels_become_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "1.png")
    assert ImageFile(tmp_path / "1.png").open().getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("name", "message"), [("dog.jpg", "must end in"), ("1.png", "same image id as")]
)
def test_missing_or_duplicate_image_id_is_rejected(tmp_path, name, message):
    directory = write_sample_images(tmp_path / "my images")
    IMAGE.save(directory / name)
    with pytest.raises(InputError, match=message) as error:
        find_images([directory])
    assert name in str(error.value)
