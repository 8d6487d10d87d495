"""Hypothesis strategies that corrupt a file's content."""

from hypothesis import strategies as st

_EDGE_VALUES = [None, -1, 0, 7, 2**31, 10**30, 0.5, "", " ", "x", "NaN", True, [], [[]], {}]


@st.composite
def corrupt_bytes(draw, content):
    """`content` truncated, or with 1 to 9 consecutive bytes replaced, deleted or zeroed."""
    start = int(draw(st.randoms(use_true_random=True)).random() * len(content))
    operation = draw(st.sampled_from(["truncate", "replace", "delete", "zero"]))
    byte_count = draw(st.integers(1, 9))
    replacements = {
        "replace": draw(st.binary(min_size=byte_count, max_size=byte_count)),
        "zero": bytes(byte_count),
    }
    suffix = b"" if operation == "truncate" else content[start + byte_count :]
    return content[:start] + replacements.get(operation, b"") + suffix


@st.composite
def mutate_json(draw, content):
    """A copy of `content` with one value, at any depth, replaced, deleted or duplicated."""
    if not isinstance(content, dict | list) or not content or not draw(st.integers(0, 6)):
        return draw(st.sampled_from(_EDGE_VALUES))
    mutated = content.copy()
    key = draw(st.sampled_from(list(mutated) if isinstance(mutated, dict) else range(len(mutated))))
    operation = draw(st.integers(0, 8))
    if operation == 0:
        del mutated[key]
    else:
        mutated[key] = draw(mutate_json(mutated[key]))
    if operation == 1 and isinstance(mutated, list):
        mutated.append(content[key])
    return mutated
