"""The demo's tiny, untrained models, as Hugging Face directories."""

from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from vdpcr.batching.tokenizer import BERT_REQUIRED_TOKENS
from vdpcr.data import demo

_CHAT_TEMPLATE = (
    "User:{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    "<end_of_utterance>\nAssistant:"
)


def write_demo_encoder(output: Path) -> None:
    """A tiny untrained BERT whose vocabulary is the demo's."""
    transformers.logging.disable_progress_bar()
    tokens = [*BERT_REQUIRED_TOKENS, *demo.list_words()]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=128,
        initializer_range=0.07,  # BERT's 0.02 suits a hidden size of 768.
    )
    torch.manual_seed(0)
    encoder = transformers.BertForMaskedLM(config)
    # Sinusoidal positions: learning token order from random ones would take most of the demo.
    positions = encoder.bert.embeddings.position_embeddings.weight.data
    frequencies = torch.logspace(-0.5, -1.7, config.hidden_size)
    positions[:] = 0.1 * torch.cos(
        torch.arange(len(positions))[:, None] * frequencies + torch.arange(len(frequencies))
    )
    encoder.save_pretrained(output)
    token_ids = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(token_ids).save_pretrained(output)


def write_demo_vlm(output: Path) -> None:
    """A tiny untrained model with SmolVLM's architecture, and 4 tokens for an image."""
    transformers.logging.disable_progress_bar()
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator(
        [f" {word}" for word in demo.list_words()],
        min_frequency=1,
        special_tokens=["<eos>"],
        show_progress=False,
    )
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=Tokenizer.from_str(trainer.to_str()), eos_token="<eos>", pad_token="<eos>"
    )
    image_processor = transformers.Idefics3ImageProcessorPil(
        max_image_size={"longest_edge": demo.PHOTO_SIZE}
    )
    processor = transformers.Idefics3Processor(
        image_processor, tokenizer, image_seq_len=4, chat_template=_CHAT_TEMPLATE
    )
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.Idefics3Config(
        vision_config=sizes
        | {
            "num_hidden_layers": 1,
            "image_size": demo.PHOTO_SIZE,
            "patch_size": demo.PHOTO_SIZE // 2,
        },
        text_config=sizes
        | {
            "model_type": "llama",
            "num_hidden_layers": 2,
            "num_key_value_heads": 2,
            "vocab_size": len(tokenizer),
            "initializer_range": 0.1,
        },
        scale_factor=1,
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(output)
    processor.save_pretrained(output)
