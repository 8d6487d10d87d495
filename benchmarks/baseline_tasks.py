"""The baseline's implementation of each benchmark task, from text to result."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.baseline import BaselineNetwork, BaselineOutput, PaddedBatch
from benchmarks.workload import Workload
from vdpcr.batching.regions import collate_regions
from vdpcr.batching.spans import SpanCandidates
from vdpcr.batching.template import EncoderInput
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.features.store import MAX_REGIONS
from vdpcr.models.backbones import vd_bert, vilbert
from vdpcr.models.model import Model
from vdpcr.models.span_head import CoreferenceOutput
from vdpcr.training.losses import compute_antecedent_loss, compute_listnet_loss

PADDED_LENGTH, PRUNED_PADDED_LENGTH, VD_BERT_PADDED_LENGTH = 256, 120, 251


class BaselineRunner:
    def __init__(self, model: Model, workload: Workload) -> None:
        self.model, self.workload, self.network = model, workload, BaselineNetwork(model)
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def _to_tensor(self, values: object) -> Tensor:
        return torch.tensor(np.array(values), device=self.model.device)

    def collate_padded(self, inputs: list[EncoderInput], length: int) -> PaddedBatch:
        input_ids, token_type_ids = np.zeros((2, len(inputs), length), np.int64)
        for index, (context, candidates) in enumerate(inputs):
            token_count = inputs[index].token_count
            input_ids[index, :token_count] = np.concatenate([context.input_ids, *candidates])
            token_type_ids[index, :token_count] = context.candidate_token_type
            token_type_ids[index, : len(context.token_type_ids)] = context.token_type_ids
        attention_mask = [np.arange(length) < item.token_count for item in inputs]
        image_ids = [item.context.image_id for item in inputs]
        is_vd_bert = self.model.config.backbone == "vd_bert"
        read_image = vd_bert.read_image if is_vd_bert else vilbert.read_image
        regions, _ = collate_regions(self.workload.store, image_ids, read_image)
        region_indices = regions.indices.view(len(inputs), -1)
        text_tensors = map(self._to_tensor, (input_ids, token_type_ids, attention_mask))
        image_tensors = (
            tensor[region_indices].to(self.model.device)
            for tensor in (regions.features, regions.locations)
        )
        return PaddedBatch(*text_tensors, *image_tensors)

    def build_inputs(
        self,
        dialogs: TokenizedDialogs,
        round_index: int,
        option_count: int,
        is_pruned: bool = False,
    ) -> list[EncoderInput]:
        """One input for each of the round's first `option_count` options, in option order."""
        history = [0] if is_pruned else range(dialogs.round_ids[round_index])
        inputs, score_indices = self.model.template.build_round_inputs(
            dialogs, round_index, history, dialogs.options[round_index, :option_count]
        )
        single_inputs = [
            EncoderInput(context, [candidate])
            for context, candidates in inputs
            for candidate in candidates
        ]
        return [single_inputs[index] for index in score_indices]

    def link_spans(
        self, output: BaselineOutput, sequence_index: int, spans: SpanCandidates
    ) -> CoreferenceOutput:
        token_states = output.span_input[sequence_index, : spans.token_count]
        arrays = spans.span_starts, spans.span_ends, spans.speaker_ids
        return self.network.run_span_head(token_states, *map(self._to_tensor, arrays))

    @torch.no_grad()
    def score_options(
        self, dialogs: TokenizedDialogs, round_index: int, option_count: int, is_pruned: bool
    ) -> list[float]:
        self.model.eval()
        inputs = self.build_inputs(dialogs, round_index, option_count, is_pruned)
        batch = self.collate_padded(inputs, PRUNED_PADDED_LENGTH if is_pruned else PADDED_LENGTH)
        return self.network.run_vilbert(batch).scores.tolist()

    @torch.no_grad()
    def score_options_generatively(
        self, dialogs: TokenizedDialogs, round_index: int, option_count: int
    ) -> list[float]:
        """One padded sequence per candidate, which ends in a [MASK] for each of its tokens."""
        self.model.eval()
        inputs = self.build_inputs(dialogs, round_index, option_count)
        spans = [(len(context.input_ids), len(tokens) - 1) for context, (tokens,) in inputs]
        length = max(
            VD_BERT_PADDED_LENGTH - MAX_REGIONS, *(start + 2 * size for start, size in spans)
        )
        batch = self.collate_padded(inputs, length)
        input_ids = batch.input_ids.clone()
        position_ids = np.tile(np.arange(length), (option_count, 1))
        text_mask = np.zeros((option_count, length, length), bool)
        for index, (start, size) in enumerate(spans):
            answer, masks = slice(start, start + size), slice(start + size, start + 2 * size)
            input_ids[index, masks] = self.model.tokenizer.mask_id
            batch.token_type_ids[index, masks] = 1
            position_ids[index, masks] = position_ids[index, answer]
            text_mask[index, :, :start] = True
            text_mask[index, answer, answer] = np.tri(size)
            text_mask[index, masks, answer] = np.tri(size, k=-1)
            text_mask[index, masks, masks] = np.eye(size)
        hidden_states = self.network.run_vd_bert(
            batch._replace(input_ids=input_ids), *map(self._to_tensor, (position_ids, text_mask))
        )
        compute_logits = self.model.backbone.compute_token_logits
        return [
            -F.cross_entropy(
                compute_logits(hidden_states[index, start + size : start + 2 * size]),
                batch.input_ids[index, start : start + size],
                reduction="sum",
            ).item()
            for index, (start, size) in enumerate(spans)
        ]

    @torch.no_grad()
    def resolve_dialog(self, dialogs: TokenizedDialogs, image_id: int) -> list[tuple[int, int]]:
        """The span indices of each mention that has an antecedent, and of that antecedent."""
        self.model.eval()
        item = self.model.template.build_dialog_input(dialogs, image_id)
        output = self.network.run_vilbert(self.collate_padded([item], PADDED_LENGTH))
        links = self.link_spans(output, 0, SpanCandidates(dialogs, item))
        top_spans, best_columns = links.top_spans.tolist(), links.antecedent_scores.argmax(dim=1)
        return [
            (span, top_spans[antecedents[column - 1]])
            for span, antecedents, column in zip(
                top_spans, links.antecedents.tolist(), best_columns.tolist(), strict=True
            )
            if column
        ]

    def compute_joint_gradients(self, dialogs: TokenizedDialogs, round_indices: list[int]) -> None:
        """Each round has two sequences: option 0, which is the ground truth, and a negative."""
        self.model.train()
        inputs = [item for index in round_indices for item in self.build_inputs(dialogs, index, 2)]
        batch = self.collate_padded(inputs, PADDED_LENGTH)
        token_samples = torch.rand_like(batch.input_ids, dtype=torch.float32)
        token_mask = batch.attention_mask & (token_samples < 0.1)
        region_mask = torch.rand_like(batch.features[..., 0]) < 0.15
        output = self.network.run_vilbert(
            batch._replace(
                input_ids=batch.input_ids.masked_fill(token_mask, self.model.tokenizer.mask_id),
                features=batch.features * ~region_mask[..., None],
            )
        )
        image_ids = [item.context.image_id for item in inputs]
        class_probs = [self.workload.store.read(image_id, "class_probs") for image_id in image_ids]
        log_probs = output.region_logits[:, 1:].log_softmax(dim=-1)
        divergences = F.kl_div(log_probs, self._to_tensor(class_probs), reduction="none").sum(-1)
        targets = batch.input_ids.masked_fill(~token_mask, -100).flatten()
        loss = F.cross_entropy(output.token_logits.flatten(0, 1), targets)
        loss += (divergences * region_mask[:, 1:]).sum() / region_mask[:, 1:].sum()
        loss += F.binary_cross_entropy_with_logits(
            output.scores, self._to_tensor([1.0, 0.0] * len(round_indices))
        )
        for index in range(0, len(inputs), 2):
            spans = SpanCandidates(dialogs, inputs[index], include_answer=True)
            cluster_ids = spans.get_cluster_ids(self.workload.clusters[image_ids[index]])
            links = self.link_spans(output, index, spans)
            pcr_loss = compute_antecedent_loss(links, self._to_tensor(cluster_ids))
            loss += 0.1 * pcr_loss / len(round_indices)
        loss.backward()

    def compute_dense_gradients(
        self, dialogs: TokenizedDialogs, round_index: int, option_count: int
    ) -> None:
        self.model.train()
        inputs = self.build_inputs(dialogs, round_index, option_count, is_pruned=True)
        scores = self.network.run_vilbert(self.collate_padded(inputs, PRUNED_PADDED_LENGTH)).scores
        relevance = self._to_tensor(dialogs.get_relevance(round_index)[:option_count])
        compute_listnet_loss(scores, relevance).backward()

    def update_weights(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()
