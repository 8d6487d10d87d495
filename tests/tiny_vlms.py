"""A tiny vision-language model of each family, with random weights, stored as on the Hub."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from tests.helpers import WORDS
from vdpcr.checkpoints.converters.vlm import convert_pretrained_vlm
from vdpcr.features.store import FeatureStore
from vdpcr.models.model import Model
from vdpcr.steps.extract import extract_features

CHAT_TEMPLATE = (
    "User:{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    "<end_of_utterance>\nAssistant:"
)
VISION_CONFIG = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "image_size": 16,
    "patch_size": 4,
    "initializer_range": 0.3,
}
TEXT_CONFIG = {
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "initializer_range": 0.1,
}


class TinyVlm(NamedTuple):
    directory: Path
    images: Path
    """A directory with `1.png` to `12.png`."""
    model: Model
    store: FeatureStore


def create_tokenizer():
    trainer = ByteLevelBPETokenizer()
    words = [f" {word}" for word in WORDS]
    trainer.train_from_iterator(
        words, min_frequency=1, special_tokens=["<eos>"], show_progress=False
    )
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=Tokenizer.from_str(trainer.to_str()), eos_token="<eos>", pad_token="<eos>"
    )
    tokenizer.add_tokens(["<image>", "<end_of_utterance>"])  # These are not marked as special.
    return tokenizer


def create_idefics3():
    images = transformers.Idefics3ImageProcessorPil(max_image_size={"longest_edge": 16})
    processor = transformers.Idefics3Processor(
        images, create_tokenizer(), image_seq_len=4, chat_template=CHAT_TEMPLATE
    )
    config = transformers.Idefics3Config(
        vision_config=dict(VISION_CONFIG),
        text_config=TEXT_CONFIG | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        scale_factor=2,
        image_token_id=processor.image_token_id,
        pad_token_id=0,
        initializer_range=0.3,
    )
    return transformers.Idefics3ForConditionalGeneration(config), processor


def create_llava():
    """With Qwen2, which has biases, and tied embeddings."""
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    processor = transformers.LlavaProcessor(
        images,
        create_tokenizer(),
        patch_size=4,
        vision_feature_select_strategy="default",
        chat_template=CHAT_TEMPLATE,
        num_additional_image_tokens=1,
    )
    decoder = {"model_type": "qwen2", "vocab_size": len(processor.tokenizer)}
    config = transformers.LlavaConfig(
        vision_config=VISION_CONFIG | {"model_type": "clip_vision_model"},
        text_config=TEXT_CONFIG | decoder | {"tie_word_embeddings": True},
        image_token_index=processor.image_token_id,
        tie_word_embeddings=True,
    )
    return transformers.LlavaForConditionalGeneration(config), processor


def save_tiny_vlm(family, directory):
    torch.manual_seed(0)
    for component in {"idefics3": create_idefics3, "llava": create_llava}[family]():
        component.save_pretrained(directory)


def get_tiny_vlm(family, tmp_path_factory):
    return _create_tiny_vlm(family, tmp_path_factory.getbasetemp() / f"tiny_{family}")


@cache
def _create_tiny_vlm(family, root):
    rng = np.random.default_rng(0)
    directory, images = root / "model", root / "images"
    save_tiny_vlm(family, directory)
    images.mkdir()
    for image_id in range(1, 13):
        pixels = rng.integers(256, size=(12, 20, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(images / f"{image_id}.png")
    extract_features([images], root / "store.h5", str(directory), "float32")
    model = convert_pretrained_vlm(str(directory))
    return TinyVlm(directory, images, model, FeatureStore(root / "store.h5"))
