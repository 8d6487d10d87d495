"""Feature extraction, from JPEG files to a store, against the network alone on the same batches."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.measurement import measure_call
from vdpcr.features.encoders.patch_grid import PatchEncoder
from vdpcr.features.encoders.registry import load_image_encoder
from vdpcr.features.image_files import find_images
from vdpcr.steps.extract import extract_images

DINOV2_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "patch_size": 14, "image_size": 518}
_IMAGE_SIZE = 640, 480  # COCO's most common.


def measure_extraction(
    directory: Path, batch_count: int = 32, repeat_count: int = 3, **sizes: int
) -> dict[str, Any]:
    """The network is facebook/dinov2-small with random weights. `sizes` override its config."""
    transformers.logging.disable_progress_bar()
    config = transformers.Dinov2Config(**DINOV2_SMALL | sizes)
    transformers.Dinov2Model(config).save_pretrained(directory / "encoder")
    transformers.BitImageProcessorPil().save_pretrained(directory / "encoder")
    encoder = load_image_encoder(str(directory / "encoder"))
    assert isinstance(encoder, PatchEncoder)
    image_count, rng = batch_count * encoder.batch_size, np.random.default_rng(0)
    (directory / "images").mkdir()
    for image_id in range(image_count):
        # Upsampled noise compresses about as well as a photograph.
        noise = Image.fromarray(rng.integers(256, size=(120, 160, 3), dtype=np.uint8))
        noise.resize(_IMAGE_SIZE).save(directory / f"images/{image_id}.jpg")
    files = find_images([directory / "images"])
    pixels = encoder.preprocess(0, files[0].open()).pixels.to(encoder.device)
    batch = torch.stack([pixels] * encoder.batch_size)

    @torch.inference_mode()
    def run_network() -> None:
        for _ in range(batch_count):
            encoder.run_network(batch)

    def run_extraction() -> None:
        extract_images(files, directory / "store.h5", encoder)

    # The two alternate, so that a drift in the machine's speed affects both.
    measurements = [
        [measure_call(function, encoder.device) for function in (run_network, run_extraction)]
        for _ in range(repeat_count)
    ]
    network, extraction = (min(column) for column in zip(*measurements, strict=True))
    return {
        "images": image_count,
        "seconds": extraction.seconds / image_count,
        "network_seconds": network.seconds / image_count,
        "overhead": extraction.seconds / network.seconds - 1,
        "peak_gb": extraction.peak_gb,
    }
