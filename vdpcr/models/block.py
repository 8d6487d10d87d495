"""BERT's transformer block, which also serves the image stream and co-attention."""

from torch import Tensor, nn

from vdpcr.batching.attention_layouts import AttentionLayout
from vdpcr.models.attention import compute_attention
from vdpcr.models.layers import Dropout, Linear


class TransformerBlock(nn.Module):
    """A post-norm block. Its queries attend to a source: their own stream, or the other one."""

    def __init__(
        self,
        hidden_size: int,
        num_attention_heads: int,
        intermediate_size: int,
        layer_norm_eps: float,
        source_size: int | None = None,
        attention_size: int | None = None,
    ) -> None:
        super().__init__()
        attention_size = attention_size or hidden_size
        self.head_shape = num_attention_heads, attention_size // num_attention_heads
        self.q_proj = Linear(hidden_size, attention_size)
        self.kv_proj = Linear(source_size or hidden_size, 2 * attention_size)
        self.o_proj = Linear(attention_size, hidden_size)
        self.attention_norm = nn.LayerNorm(hidden_size, layer_norm_eps)
        self.up_proj = Linear(hidden_size, intermediate_size, gelu=True)
        self.down_proj = Linear(intermediate_size, hidden_size)
        self.output_norm = nn.LayerNorm(hidden_size, layer_norm_eps)
        self.dropout = Dropout()

    def forward(
        self, hidden_states: Tensor, source_states: Tensor, layout: AttentionLayout
    ) -> Tensor:
        """[queries, hidden_size] and [keys, source_size] to [queries, hidden_size]."""
        queries, keys_values = self.project_qkv(hidden_states, source_states)
        head_outputs = compute_attention(queries, keys_values, layout, self.dropout.rate)
        return self.update_states(hidden_states, head_outputs)

    def project_qkv(self, hidden_states: Tensor, source_states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns [queries, heads, head_size] and [keys, 2, heads, head_size]."""
        queries = self.q_proj(hidden_states).view(-1, *self.head_shape)
        return queries, self.kv_proj(source_states).view(-1, 2, *self.head_shape)

    def update_states(self, hidden_states: Tensor, head_outputs: Tensor) -> Tensor:
        """Add the attention's output, [queries, heads, head_size], and apply the MLP."""
        attention_output = self.dropout(self.o_proj(head_outputs.flatten(1)))
        hidden_states = self.attention_norm(hidden_states + attention_output)
        mlp_output = self.dropout(self.down_proj(self.up_proj(hidden_states)))
        return self.output_norm(hidden_states + mlp_output)
