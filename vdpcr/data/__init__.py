"""Dialogs, coreference labels, splits and scores, and the readers of their public formats."""
