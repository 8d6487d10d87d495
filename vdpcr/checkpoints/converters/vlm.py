"""A model from a pretrained decoder-only vision-language model on the Hugging Face Hub."""

from typing import Any

import torch
import transformers
from PIL import Image
from tokenizers import AddedToken, Tokenizer, normalizers

from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.errors import InputError
from vdpcr.features.encoders.vlm import PROCESSOR_OPTIONS, VlmImageEncoder
from vdpcr.models.config import ModelConfig, VlmConfig
from vdpcr.models.model import Model, create_empty_model

INSTRUCTION = "Write a caption for this image, then answer each question about it briefly."
DECODER_TYPES = ("llama", "qwen2")
_MAX_LENGTH = 1024


def convert_pretrained_vlm(name: str, source: str | None = None) -> Model:
    """`name` is a Hub id or a directory. With `source`, a local copy, it only labels the model."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source = source or name
    try:
        _check_architecture(name, transformers.PreTrainedConfig.get_config_dict(source)[0])
        encoder = VlmImageEncoder(name, source, torch.device("cpu"), torch.float32)
        prompt_ids = _tokenize_prompt(encoder)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name}: cannot be loaded ({error}). Give a Hugging Face model's id or directory."
        ) from error

    network, tokenizer = encoder.network, encoder.processor.tokenizer
    decoder, text_config = network.get_decoder(), network.config.text_config
    is_tied = network.lm_head.weight is decoder.get_input_embeddings().weight
    newline_id = tokenizer.encode("a\n", add_special_tokens=False)[-1]

    def tokenize_line_start(text: str) -> list[int]:
        token_ids = tokenizer.encode(f"a\n{text}", add_special_tokens=False)
        return token_ids[token_ids.index(newline_id) + 1 :]

    config = ModelConfig(
        backbone="vlm",
        vocab_size=text_config.vocab_size,
        max_position_embeddings=text_config.max_position_embeddings,
        hidden_size=text_config.hidden_size,
        num_hidden_layers=text_config.num_hidden_layers,
        num_attention_heads=text_config.num_attention_heads,
        intermediate_size=text_config.intermediate_size,
        max_length=min(_MAX_LENGTH, text_config.max_position_embeddings - len(prompt_ids)),
        feature_size=text_config.hidden_size,
        extractor=encoder.identity,
        scoring="generative",
        vlm_config=VlmConfig(
            text_config=text_config.to_diff_dict() | {"model_type": text_config.model_type},
            tie_word_embeddings=is_tied,
            prompt_ids=prompt_ids,
            image_token_id=network.config.image_token_id,
            question_prefix_ids=tokenize_line_start("Q:"),
            question_suffix_ids=[*tokenize_line_start("?"), newline_id, *tokenize_line_start("A:")],
        ),
    )
    model = create_empty_model(config, _convert_tokenizer(tokenizer, newline_id))
    model.backbone.ranking_head.reset_parameters()  # type: ignore[union-attr, operator]
    weights = {f"backbone.decoder.{key}": value for key, value in decoder.state_dict().items()}
    weights |= {} if is_tied else {"backbone.output_embeddings.weight": network.lm_head.weight.data}
    model.load_state_dict(model.state_dict() | weights, assign=True)
    return model.eval()


def _check_architecture(name: str, config: dict[str, Any]) -> None:
    if (model_type := config.get("model_type")) not in PROCESSOR_OPTIONS:
        raise InputError(
            f"{name}: unsupported architecture {model_type!r}. Give a vdpcr model, or a "
            f"vision-language model of type {' or '.join(PROCESSOR_OPTIONS)}."
        )
    decoder = transformers.AutoConfig.for_model(**config).text_config
    head_size = decoder.hidden_size // decoder.num_attention_heads
    if (
        decoder.model_type not in DECODER_TYPES
        or getattr(decoder, "use_sliding_window", False)
        or getattr(decoder, "head_dim", head_size) != head_size
    ):
        raise InputError(
            f"{name}: unsupported decoder architecture {decoder.model_type!r}. Use one of type "
            f"{' or '.join(DECODER_TYPES)}, without a sliding window or a separate head_dim."
        )


def _tokenize_prompt(encoder: VlmImageEncoder) -> list[int]:
    """The user's turn in the model's own chat template, up to the start of the assistant's."""
    content = [{"type": "image"}, {"type": "text", "text": INSTRUCTION}]
    processor = encoder.processor
    prompt = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    image = Image.new("RGB", (64, 64))
    return list(processor(text=prompt, images=[image], **encoder.processor_options).input_ids[0])


def _convert_tokenizer(tokenizer: Any, newline_id: int) -> DialogTokenizer:
    """A tokenizer for utterances, which follow a space and never contain a control token."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    added_tokens = backend.get_added_tokens_decoder().values()
    backend.add_special_tokens([AddedToken(token.content, special=True) for token in added_tokens])
    # SentencePiece adds the space itself.
    if backend.encode("a", add_special_tokens=False).tokens[0][0] not in "▁Ġ":
        steps = [backend.normalizer] if backend.normalizer else []
        backend.normalizer = normalizers.Sequence([*steps, normalizers.Prepend(" ")])
    # The template uses neither [CLS] nor [MASK].
    special_tokens = dict.fromkeys(("cls_token", "mask_token"), str(tokenizer.eos_token))
    newline = tokenizer.convert_ids_to_tokens(newline_id)
    return DialogTokenizer(backend, special_tokens | {"sep_token": newline})
