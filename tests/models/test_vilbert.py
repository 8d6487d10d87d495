"""ViLBERT's two streams under shared-context scoring."""

import numpy as np
import torch

from tests.helpers import optimize_for_cpu
from vdpcr.batching.masking import Mask
from vdpcr.models.outputs import OutputSelection


def encode_inputs(model, inputs, store):
    """The last layer's [tokens, hidden_size] and [regions, vision hidden_size]."""
    collator, outputs = model.backbone.create_collator(store), []
    batch = collator.collate(inputs)
    # All regions pass the last layer only if one is predicted. This mask zeroes none.
    collator.apply_masks(batch, inputs, {"region": [Mask(np.array([0]), np.array([False]))]})
    *_, last_layer = model.backbone.co_attention_layers.values()
    with last_layer.register_forward_hook(lambda _, __, output: outputs.append(output)):
        token_states = model.backbone(batch, OutputSelection(token_states=True)).token_states
    ((_, region_states),) = outputs
    return token_states, region_states


def test_shared_context_states_are_independent_of_candidates(model, golden_dialogs, store):
    frozen = optimize_for_cpu(model.copy_with_config(scoring="shared"))
    template, options = frozen.template, golden_dialogs.options[0]
    inputs, _ = template.build_round_inputs(golden_dialogs, 0, range(4), options)
    context_input = template.build_dialog_input(golden_dialogs, 1, last_utterance=7)
    actual_tokens, actual_regions = encode_inputs(frozen, inputs, store)
    expected_tokens, expected_regions = encode_inputs(frozen, [context_input], store)
    assert len(expected_regions) == 37
    torch.testing.assert_close(actual_tokens[: len(expected_tokens)], expected_tokens)
    torch.testing.assert_close(actual_regions, expected_regions)
