"""Feature extractor identifiers. A model accepts only the extractor that it was trained with."""

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PUBLISHED = "published"
"""Imported features are `published:KIND`. A converted checkpoint does not record KIND."""


def get_encoder_name(extractor: str) -> str | None:
    """NAME in `NAME@HASH`, or None for imported features, which no encoder can compute."""
    return extractor.rpartition("@")[0] or None


def are_extractors_compatible(training_extractor: str, input_extractor: str) -> bool:
    if PUBLISHED in (training_extractor, input_extractor):
        return not get_encoder_name(training_extractor) and not get_encoder_name(input_extractor)
    # Compare only the hashes: the name may be a Hub id or any local path.
    return training_extractor.rpartition("@")[2] == input_extractor.rpartition("@")[2]
