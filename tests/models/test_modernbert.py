"""The ModernBERT text encoder and its converter, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from tests.helpers import GOLDEN, generate_dialogs, optimize_for_cpu, tokenize_dialogs
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.converters.hugging_face import convert_pretrained_encoder
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.config import ImageStreamConfig
from vdpcr.errors import InputError
from vdpcr.models.outputs import OutputSelection

PRETRAINED_NAME = "answerdotai/ModernBERT-base"
WINDOW = 4
"""The largest distance between a query and its keys in a local layer."""
TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}


def create_config(**changes):
    """Layers 0 and 3 are global. The last is local, so the pooled shortcut needs the window."""
    return transformers.ModernBertConfig(
        vocab_size=44,
        hidden_size=24,
        intermediate_size=20,
        num_hidden_layers=5,
        num_attention_heads=3,
        local_attention=2 * WINDOW,
        pad_token_id=0,
        bos_token_id=5,
        cls_token_id=5,
        eos_token_id=6,
        sep_token_id=6,
        **changes,
    )


def load_reference(directory):
    return transformers.ModernBertForMaskedLM.from_pretrained(
        directory, attn_implementation="eager", dtype=torch.float32
    ).eval()


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modernbert")
    torch.manual_seed(0)
    encoder = transformers.ModernBertForMaskedLM(create_config())
    for parameter in encoder.parameters():  # Also the norms and the bias, which start constant.
        parameter.data += 0.25 * torch.randn_like(parameter)
    encoder.save_pretrained(directory)
    backend = DialogTokenizer.read_wordpieces(GOLDEN / "vocab.txt").backend
    backend.add_tokens(["[unused2]", "[unused3]"])  # As in ModernBERT: added, but not special.
    special_tokens = {
        f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "mask", "unk")
    }
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special_tokens)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture
def reference(encoder_directory):
    return load_reference(encoder_directory)


@pytest.fixture
def model(encoder_directory):
    return convert_pretrained_encoder(str(encoder_directory))


@pytest.fixture
def dialogs(model, tmp_path):
    return tokenize_dialogs(generate_dialogs(4, 5, max_words=12), model, tmp_path)


@pytest.fixture
def dialog_inputs(model, dialogs):
    """Inputs of unequal lengths, each several windows long. Two are padded to one bucket."""
    requests = [(1, 10), (2, 4), (3, 10), (4, 5)]
    inputs = [model.template.build_dialog_input(dialogs, *request) for request in requests]
    lengths = [item.token_count for item in inputs]
    assert len(set(lengths)) == len(lengths) and min(lengths) > 3 * (2 * WINDOW + 1)
    assert len(collate_inputs(model, inputs).attention.layout.shapes) < len(inputs)
    return inputs


def collate_inputs(model, inputs, store=None):
    return model.backbone.create_collator(store).collate(inputs)


def build_candidate_inputs(model, dialogs):
    """The last round of two dialogs."""
    rounds = (
        model.template.build_round_inputs(dialogs, index, range(5), dialogs.options[index])
        for index in (4, 9)
    )
    return [item for inputs, _ in rounds for item in inputs]


def run_reference(reference, input_ids, **options):
    """Returns one sequence's [tokens, hidden_size] states and [tokens, vocab_size] logits."""
    output = reference.model(torch.as_tensor(input_ids).long()[None], **options)
    states = output.last_hidden_state[0]
    return states, reference.decoder(reference.head(states))


def run_masked_reference(reference, context, suffix, causal):
    """With a dense mask, under which `context` does not attend to `suffix`."""
    positions = torch.arange(len(context.input_ids) + len(suffix))
    queries, keys = positions[:, None], positions[None]
    is_suffix_visible = keys <= queries if causal else queries >= len(context.input_ids)
    is_visible = (keys < len(context.input_ids)) | is_suffix_visible
    masks = {
        "full_attention": is_visible,
        "sliding_attention": is_visible & ((queries - keys).abs() <= WINDOW),
    }
    biases = {kind: torch.where(mask, 0.0, -torch.inf)[None, None] for kind, mask in masks.items()}
    return run_reference(reference, np.append(context.input_ids, suffix), attention_mask=biases)


@pytest.mark.parametrize("frozen", [False, True])
def test_packed_batch_matches_transformers(model, reference, dialog_inputs, frozen):
    backbone = (optimize_for_cpu(model) if frozen else model).backbone
    batch = collate_inputs(model, dialog_inputs)
    output = backbone(batch, OutputSelection(token_states=True, attention_maps=True))
    all_states = output.token_states.split(batch.lengths.tolist())
    for item, states, maps in zip(dialog_inputs, all_states, output.attention_maps, strict=True):
        input_ids = torch.from_numpy(item.context.input_ids).long()[None]
        expected = reference.model(input_ids, output_attentions=True)
        torch.testing.assert_close(states, expected.last_hidden_state[0], **TOLERANCE)
        torch.testing.assert_close(maps, torch.cat(expected.attentions), atol=1e-5, rtol=1e-4)
        logits = backbone.compute_token_logits(states)
        torch.testing.assert_close(logits, reference(input_ids).logits[0], **TOLERANCE)


@pytest.mark.parametrize("scoring", ["per_candidate", "shared", "generative"])
def test_pooled_last_layer_matches_full_pass(model, dialogs, scoring):
    model = model.copy_with_config(backbone="vd_bert", scoring=scoring).eval()
    batch = collate_inputs(model, build_candidate_inputs(model, dialogs))
    token_states = model.backbone(batch, OutputSelection(token_states=True)).token_states
    actual = model.backbone(batch, OutputSelection(pooled_states=True)).pooled_states
    torch.testing.assert_close(actual, token_states[batch.attention.pooled_indices], **TOLERANCE)


def test_shared_context_matches_dense_window_mask(model, reference, dialogs):
    model = model.copy_with_config(scoring="shared").eval()
    inputs = build_candidate_inputs(model, dialogs)
    expected = [
        run_masked_reference(reference, context, candidate, causal=False)[0][-1]
        for context, candidates in inputs
        for candidate in candidates
    ]
    output = model.backbone(collate_inputs(model, inputs), OutputSelection(pooled_states=True))
    torch.testing.assert_close(output.pooled_states, torch.stack(expected), **TOLERANCE)


def test_generative_scores_match_dense_window_mask(model, reference, dialogs):
    def compute_log_likelihood(context, candidate):
        total = 0
        for index, token_id in enumerate(candidate[:-1]):
            suffix = [*candidate[:index], model.tokenizer.mask_id]
            _, logits = run_masked_reference(reference, context, suffix, causal=True)
            total += logits[-1].log_softmax(dim=0)[token_id]
        return total

    model = model.copy_with_config(backbone="vd_bert", scoring="generative").eval()
    inputs = build_candidate_inputs(model, dialogs)
    expected = [
        compute_log_likelihood(context, candidate)
        for context, candidates in inputs
        for candidate in candidates
    ]
    actual = model(collate_inputs(model, inputs)).scores
    torch.testing.assert_close(actual, torch.stack(expected), **TOLERANCE)


def test_new_image_stream_changes_text_states_only_after_training(model, dialog_inputs, store):
    def compute_token_states(model):
        batch = collate_inputs(model, dialog_inputs, store)
        return model.backbone(batch, OutputSelection(token_states=True)).token_states

    sizes = ImageStreamConfig(width=8, heads=2, feed_forward=8, co_width=8, co_heads=2, layers=2)
    torch.manual_seed(0)
    multimodal = model.copy_with_config(model.backbone.adapt_config(model.config, store, sizes))
    expected = compute_token_states(model)
    torch.testing.assert_close(compute_token_states(multimodal.eval()), expected, atol=0, rtol=0)

    optimizer = torch.optim.Adam(multimodal.backbone.co_attention_layers.parameters(), lr=1e-2)
    with torch.enable_grad():
        compute_token_states(multimodal)[:, 0].sum().backward()
    optimizer.step()
    assert (compute_token_states(multimodal) - expected).abs().max() > 1e-2


def test_marker_tokens_in_dialog_are_tokenized_as_text(model, encoder_directory, tmp_path):
    caption = "a [unused2] [unused3]"
    source = transformers.AutoTokenizer.from_pretrained(encoder_directory)
    marker_ids = set(source.convert_tokens_to_ids(["[unused2]", "[unused3]"]))
    assert marker_ids <= set(source.encode(caption))
    save_model(model.copy_with_config(backbone="vd_bert"), tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert marker_ids <= set(loaded.template.marker_ids)
    for variant in (model, loaded):
        dialogs = tokenize_dialogs({1: (caption, [("is", None, ["no"])])}, variant, tmp_path)
        assert marker_ids.isdisjoint(dialogs.get_tokens(dialogs.get_utterance_indices(1))[0])


@pytest.mark.parametrize(
    "change",
    [
        {"attention_bias": True},
        {"mlp_bias": True},
        {"norm_bias": True},
        {"classifier_bias": True},
        {"hidden_activation": "silu"},
        {"classifier_activation": "silu"},
        {"rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 2.0}}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_unsupported_config_is_refused(tmp_path, change):
    create_config(**change).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"unsupported encoder \(model_type 'modernbert'\)"):
        convert_pretrained_encoder(str(tmp_path))


def test_pretrained_model_matches_transformers(tmp_path):
    patterns = ["config.json", "model.safetensors", "*token*.json"]
    try:
        directory = snapshot_download(PRETRAINED_NAME, allow_patterns=patterns)
    except OSError:
        pytest.skip(f"needs {PRETRAINED_NAME} from the Hugging Face Hub")
    model = convert_pretrained_encoder(directory)
    rounds = [
        (f"Is the kite number {number} above the [unused2] sign?", "No, she holds it.", None)
        for number in range(9)
    ]
    rounds.append(("Does it have a tail?", None, ["yes"]))
    dialogs = tokenize_dialogs({1: ("A girl flies kites on a beach.", rounds)}, model, tmp_path)
    batch = collate_inputs(model, [model.template.build_dialog_input(dialogs, 1)])
    assert len(batch.input_ids) > 200
    assert model.tokenizer.backend.token_to_id("[unused2]") not in batch.input_ids

    states = model.backbone(batch, OutputSelection(token_states=True)).token_states
    expected_states, expected_logits = run_reference(load_reference(directory), batch.input_ids)
    torch.testing.assert_close(states, expected_states, atol=1e-3, rtol=0)
    logits = model.backbone.compute_token_logits(states)
    torch.testing.assert_close(logits, expected_logits, atol=1e-3, rtol=0)
