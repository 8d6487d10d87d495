"""The backbones, by the name that a model's config.json records."""

from vdpcr.models.backbones.base import Backbone
from vdpcr.models.backbones.vd_bert import VdBert
from vdpcr.models.backbones.vilbert import Vilbert
from vdpcr.models.backbones.vlm import Vlm

BACKBONES: dict[str, type[Backbone]] = {"vilbert": Vilbert, "vd_bert": VdBert, "vlm": Vlm}
