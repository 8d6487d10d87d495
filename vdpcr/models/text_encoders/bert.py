"""BERT, whose architecture RoBERTa, XLM-R, DistilBERT and MiniLM share."""

from torch import Tensor, nn

from vdpcr.batching.collator import Batch
from vdpcr.models.block import TransformerBlock
from vdpcr.models.config import ModelConfig
from vdpcr.models.layers import Dropout
from vdpcr.models.text_encoders.base import TextEncoder


class Bert(TextEncoder):
    is_pre_norm = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        hidden_size, eps = config.hidden_size, config.layer_norm_eps
        self.token_embeddings = nn.Embedding(config.vocab_size, hidden_size)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, hidden_size)
        self.token_type_embeddings = nn.Embedding(2, hidden_size)
        self.embedding_norm = nn.LayerNorm(hidden_size, eps)
        self.dropout = Dropout()
        self.layers = nn.ModuleList(
            TransformerBlock(hidden_size, config.num_attention_heads, config.intermediate_size, eps)
            for _ in range(config.num_hidden_layers)
        )
        self.final_norm = nn.Identity()

    def embed_tokens(self, batch: Batch) -> Tensor:
        return self.token_embeddings(batch.input_ids) + self.position_embeddings(batch.position_ids)

    def project_qkv(
        self, index: int, query_states: Tensor, key_states: Tensor, positions: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        return self.layers[index].project_qkv(query_states, key_states)
