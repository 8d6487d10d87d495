"""The models that training starts from."""

from pathlib import Path

import torch

from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.converters.released import convert_released_checkpoint
from vdpcr.checkpoints.model_card import format_model_card
from vdpcr.checkpoints.storage import load_model, locate_model, save_model
from vdpcr.errors import InputError
from vdpcr.io.overwrites import check_output_model
from vdpcr.io.provenance import Provenance


def fetch_encoder(name: str, output: Path) -> None:
    # This module imports transformers, which takes seconds.
    from vdpcr.checkpoints.converters.hugging_face import convert_pretrained_encoder

    torch.manual_seed(0)
    provenance = Provenance.create({"encoder": name}, [0], [], f"the encoder {Path(name).name}")
    save_model(convert_pretrained_encoder(name), output, provenance=provenance)


def fetch_vlm(name: str, output: Path, run_data: str) -> None:
    """`run_data` describes the data of the run that will evaluate it, for captions."""
    from vdpcr.checkpoints.converters.vlm import convert_pretrained_vlm  # It imports transformers.

    model, origin = convert_pretrained_vlm(name), f"the pretrained model {Path(name).name}"
    card = format_model_card(output.name, model, f"It is {origin}, and was not trained here.", {})
    provenance = Provenance.create({"model": name, "data": run_data}, [], [], origin)
    save_model(model, output, card, provenance=provenance)


def fetch_resolver(name: str, output: Path) -> None:
    """Copy a resolver that another run trained, from its directory or the Hub."""
    model, origin = load_model(locate_model(Path(name))), f"the resolver {Path(name).name}"
    if not model.config.coreference_config:
        raise InputError(f"resolver: {name} has no span head. Name a model such as a run's m_l.")
    card = format_model_card(output.name, model, f"It is {origin}, and was not trained here.", {})
    save_model(model, output, card, provenance=Provenance.create({"model": name}, [], [], origin))


def convert_checkpoint(
    checkpoint: Path,
    config_path: Path | None,
    vocabulary: Path | None,
    output: Path,
    history: str = "all",
    generative: bool = False,
    overwrite: bool = True,
    run_data: str | None = None,
) -> None:
    """`vocabulary` is a vocab.txt or a model directory; by default, BERT's is fetched.

    A model in `output` is replaced if `overwrite` is set, and is otherwise an error. `run_data`
    describes the data of the run that will evaluate it, for captions.
    """
    sources = [checkpoint, config_path] if config_path else [checkpoint]
    check_output_model(output, [*sources, vocabulary], overwrite)
    tokenizer = None
    if vocabulary:
        load = DialogTokenizer.load if vocabulary.is_dir() else DialogTokenizer.read_wordpieces
        tokenizer = load(vocabulary)
    model = convert_released_checkpoint(checkpoint, config_path, tokenizer, history, generative)
    data = f"Converted from the released checkpoint `{checkpoint.name}`, and not trained here."
    settings = {"history": history, "generative": generative}
    settings |= {"data": run_data} if run_data else {}
    card = format_model_card(output.resolve().name, model, data, {})
    provenance = Provenance.create(settings, [], sources, f"the checkpoint {checkpoint.name}")
    save_model(model, output, card, provenance=provenance)
