"""Converters from other projects' checkpoints."""
