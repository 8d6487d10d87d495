"""From dialogs to the packed tensors that a model reads."""
