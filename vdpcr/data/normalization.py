"""Normalization of VisPro's Treebank tokens and of user input to VisDial's text format."""

import re
from difflib import SequenceMatcher

_SYMBOLS = {"``": '"', "''": '"', "`": "'", "-lrb-": "(", "-rrb-": ")"}
_JOINS_PREVIOUS = re.compile(r"n't|'(s|re|m|ve|d|ll)?|''|[,!?.:;%)]+|-rrb-")
_JOINS_NEXT = {"``", "`", "$", "#", "(", "-lrb-"}
_SPLIT_WORDS = {("can", "not"), ("gon", "na"), ("wan", "na"), ("got", "ta")}
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_MIN_SIMILARITY = 0.6
_WORD_PATTERN = re.compile(r"(?:[^\s?!.…]|(?<=\d)\.(?=\d))+")


def normalize_text(text: str) -> tuple[str, list[int]]:
    """Lowercase `text`, collapse whitespace and remove sentence-ending punctuation.

    Also returns the offset in `text` of each character of the result.
    """
    words = list(_WORD_PATTERN.finditer(text))
    normalized = " ".join("".join(character.lower()[0] for character in word[0]) for word in words)
    char_offsets = [offset for word in words for offset in range(word.start(), word.end() + 1)]
    return normalized, char_offsets[: len(normalized)]


def _normalize_words(words: list[str]) -> list[str]:
    """Each word in VisDial's format. The final punctuation, which VisPro added, becomes empty."""
    normalized = [_SYMBOLS.get(word.lower(), word.lower()) for word in words]
    if normalized and normalized[-1] in (".", "?"):
        normalized[-1] = ""
    return normalized


def normalize_treebank_words(words: list[str]) -> str:
    """`I do n't see any .` becomes `i don't see any`."""
    text, previous = "", ""
    for word, normalized in zip(map(str.lower, words), _normalize_words(words), strict=True):
        omit_space = (
            _JOINS_PREVIOUS.fullmatch(word)
            or previous in _JOINS_NEXT
            or (previous, word) in _SPLIT_WORDS
        )
        text += normalized if omit_space or not text else f" {normalized}"
        previous = word
    return text


def locate_words(words: list[str], text: str) -> list[tuple[int, int]] | None:
    """Each word's character span in `text`, or None if `text` is a different sentence.

    A word that `text` lacks, such as the final punctuation, gets an empty span.
    """
    normalized = [word.translate(_STRAIGHT_QUOTES) for word in _normalize_words(words)]
    char_offsets = [offset for offset, character in enumerate(text) if not character.isspace()]
    source = "".join(normalized)
    target = "".join(text[offset].lower()[0] for offset in char_offsets).translate(_STRAIGHT_QUOTES)
    offset_map = dict(enumerate(char_offsets))
    if source != target:
        matcher = SequenceMatcher(None, source, target, autojunk=False)
        if matcher.ratio() < _MIN_SIMILARITY and any(map(str.isalnum, source + target)):
            return None
        blocks = matcher.get_matching_blocks()
        offset_map = {
            source_start + step: char_offsets[target_start + step]
            for source_start, target_start, size in blocks
            for step in range(size)
        }
    spans, cursor, end = [], 0, 0
    for word in normalized:
        matches = [
            offset_map[index] for index in range(cursor, cursor + len(word)) if index in offset_map
        ]
        start, end = (matches[0], matches[-1] + 1) if matches else (end, end)
        spans.append((start, end))
        cursor += len(word)
    return spans
