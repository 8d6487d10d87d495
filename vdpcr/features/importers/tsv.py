"""The bottom-up TSV, and ViLBERT's and LXMERT's variants of it."""

from functools import partial

from vdpcr.features.importers.records import (
    ENCODED_FIELDS,
    MAX_RECORD_BYTES,
    RECORD_ERRORS,
    Member,
    Records,
    UnsupportedLayoutError,
    check_record_size,
    decode_regions,
    translate_record_errors,
)

_LXMERT_FIELDS = (
    *("image_id", "image_h", "image_w", "objects_id", "objects_conf", "attrs_id", "attrs_conf"),
    *("num_boxes", "boxes", "features"),
)
_FIELDS_BY_COLUMN_COUNT = {
    len(fields): fields
    for fields in (ENCODED_FIELDS, (*ENCODED_FIELDS, "cls_prob"), _LXMERT_FIELDS)
}


def read_tsv(member: Member) -> Records:
    """The first row determines the layout, and every later row must have it."""
    field_names: tuple[str, ...] = ()
    with member.open(encoding="utf-8-sig") as stream, translate_record_errors(str(member)):
        for number, line in enumerate(iter(partial(stream.readline, MAX_RECORD_BYTES + 1), ""), 1):
            check_record_size(len(line), location := f"{member}, line {number}")
            if line.isspace():
                continue
            values = [_unquote_value(value) for value in line.strip().split("\t")]
            if not field_names:
                field_names = _detect_fields(values, line.endswith("\n"), location)
            if _is_header(values):
                continue
            with translate_record_errors(location):
                if len(values) != len(field_names):
                    raise ValueError(f"{len(values)} columns, expected {len(field_names)}")
                regions = decode_regions(dict(zip(field_names, values, strict=True)))
            yield location, regions


def _unquote_value(value: str) -> str:
    """Python 3's `csv` module writes bytes as `b'...'`. Neither quote occurs in base64."""
    value = value.strip(' "')
    return value[2:-1] if value.startswith("b'") and value.endswith("'") else value


def _is_header(values: list[str]) -> bool:
    """Whether `values` are the field names. LXMERT uses the prefix `img_` for `image_`."""
    field_names = _FIELDS_BY_COLUMN_COUNT.get(len(values), ("",))
    return all(
        value.lower().replace("img_", "image_") == name
        for value, name in zip(values, field_names, strict=False)
    )


def _detect_fields(values: list[str], has_newline: bool, location: str) -> tuple[str, ...]:
    """Infer the field names from the first row, which may be truncated if it has no newline."""
    field_names = _FIELDS_BY_COLUMN_COUNT.get(len(values), ())
    description = f"{len(values)} tab-separated column(s)"
    try:
        if field_names and not _is_header(values):
            decode_regions(dict(zip(field_names, values, strict=True)))
    except RECORD_ERRORS as error:
        description += f" that are not {', '.join(field_names)} ({error})"
        field_names = ()
    if not field_names:
        hint = "" if has_newline else " in a row without a newline, which may be truncated"
        raise UnsupportedLayoutError(location, description + hint)
    return field_names
