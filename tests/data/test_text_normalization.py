"""Normalization of users' text to VisDial's spelling."""

from hypothesis import given
from hypothesis import strategies as st

from vdpcr.data.normalization import normalize_text


@given(st.text())
def test_offsets_map_normalized_characters_to_input(text):
    normalized, char_offsets = normalize_text(text)
    assert len(char_offsets) == len(normalized) and char_offsets == sorted(set(char_offsets))
    for character, offset in zip(normalized, char_offsets, strict=True):
        assert character in (" ", text[offset].lower()[0])


def test_case_and_sentence_punctuation_are_removed():
    normalized, _ = normalize_text(" Upper Case, with question marks?")
    assert normalized == "upper case, with question marks"
    assert normalize_text("No.It's 2.5 m... I think!")[0] == "no it's 2.5 m i think"
