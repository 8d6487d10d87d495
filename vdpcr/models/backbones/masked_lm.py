"""What ViLBERT and VD-BERT share: a text encoder with an NSP head and an MLM head."""

from dataclasses import replace

import torch
from torch import Tensor

from vdpcr.batching.collator import Batch
from vdpcr.models.attention import can_run_flash_attention
from vdpcr.models.backbones.base import Backbone
from vdpcr.models.heads import MlmHead, NspHead
from vdpcr.models.outputs import EncoderOutput, OutputSelection
from vdpcr.models.text_encoders.base import TextEncoder


class MaskedLmBackbone(Backbone):
    text_encoder: TextEncoder
    nsp_head: NspHead
    mlm_head: MlmHead

    def compute_token_logits(self, hidden_states: Tensor) -> Tensor:
        return self.mlm_head(hidden_states, self.text_encoder.token_embeddings.weight)

    @torch.no_grad()
    def scale_scores(self, factor: float) -> None:
        for parameter in self.nsp_head.classifier.parameters():
            parameter.mul_(factor)

    def supports_varlen_attention(self, device: torch.device, dtype: torch.dtype) -> bool:
        has_sliding_window = any(self.text_encoder.sliding_windows)
        return not has_sliding_window and can_run_flash_attention(self.head_sizes, device, dtype)

    @property
    def head_sizes(self) -> list[int]:
        return [self.config.head_size]

    def select_text_outputs(self, batch: Batch, selection: OutputSelection) -> OutputSelection:
        """`selection`, with the states that the heads read."""
        return replace(
            selection,
            pooled_states=selection.pooled_states or selection.scores,
            token_states=selection.token_states or batch.masked_tokens is not None,
        )

    def apply_heads(
        self,
        output: EncoderOutput,
        batch: Batch,
        selection: OutputSelection,
        *image_inputs: Tensor | None,
    ) -> None:
        """Add the scores and the masked-token loss to `output`. NspHead takes `image_inputs`."""
        embedding = self.text_encoder.token_embeddings.weight
        if selection.scores:
            assert output.pooled_states is not None
            output.scores = (
                self.mlm_head.compute_scores(output.pooled_states, embedding, batch.targets)
                if batch.targets
                else self.nsp_head(output.pooled_states, *image_inputs)
            )
        if batch.masked_tokens:
            assert output.token_states is not None
            output.masked_losses["token"] = self.mlm_head.compute_loss(
                output.token_states, embedding, batch.masked_tokens
            )
