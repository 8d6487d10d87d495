"""Generic file I/O, independent of dialogs and models."""
