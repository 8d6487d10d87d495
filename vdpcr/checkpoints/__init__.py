"""Saving, loading, migrating and converting models."""
