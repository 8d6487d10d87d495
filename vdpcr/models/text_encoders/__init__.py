"""The bidirectional text encoders that ViLBERT and VD-BERT are built on."""

from vdpcr.models.text_encoders.base import TextEncoder
from vdpcr.models.text_encoders.bert import Bert
from vdpcr.models.text_encoders.modernbert import ModernBert

TEXT_ENCODERS: dict[str, type[TextEncoder]] = {"bert": Bert, "modernbert": ModernBert}
