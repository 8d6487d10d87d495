"""The types of a run's config. `config/defaults.yaml` gives each value and its meaning.

`python -m vdpcr.config` prints the JSON schema that the workflow checks a config against.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from vdpcr.history_rules import HISTORY_RULES

PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
NonNegativeFloat = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Identifier = Annotated[str, Meta(pattern=r"^\w[\w.-]*$")]

if TYPE_CHECKING:
    HistoryRuleName = str
else:
    HistoryRuleName = Literal[*HISTORY_RULES]
ListLoss = Literal["listnet", "listmle", "approx_ndcg"]
Precision = Literal["auto", "float32", "bfloat16"]
Scoring = Literal["per_candidate", "shared", "generative"]


class ConfigSection(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class DemoConfig(ConfigSection):
    train: PositiveInt
    val: PositiveInt
    test: PositiveInt


class DialogLimits(ConfigSection):
    train: PositiveInt | None
    dense: PositiveInt | None
    val: PositiveInt | None
    test: PositiveInt | None
    vispro: PositiveInt | None


class TuningConfig(ConfigSection):
    source: Literal["val", "train"]
    dialogs: PositiveInt
    dense_dialogs: PositiveInt


class ImageStreamConfig(ConfigSection):
    width: PositiveInt
    heads: PositiveInt
    feed_forward: PositiveInt
    co_width: PositiveInt
    co_heads: PositiveInt
    layers: PositiveInt | None


class SpanHeadConfig(ConfigSection):
    hidden: PositiveInt
    hidden_on_heads: PositiveInt
    feature_size: PositiveInt
    mention_weight: NonNegativeFloat
    spans_per_token: Annotated[float, Meta(gt=0, le=1)]
    max_antecedents: PositiveInt
    tune_threshold: bool
    dropout: Annotated[float, Meta(ge=0, lt=0.6)]


class HeadSelectionConfig(ConfigSection):
    top_k: PositiveInt | None
    threshold: float | None
    model: Literal["base", "m_l"]


class TrainingConfig(ConfigSection):
    epochs: PositiveInt
    schedule_epochs: PositiveInt | None
    batch_size: PositiveInt
    encoder_rate: NonNegativeFloat
    head_rate: NonNegativeFloat
    floor_rate: NonNegativeFloat
    warmup: Fraction
    weight_decay: NonNegativeFloat
    adam_epsilon: Annotated[float, Meta(gt=0)]
    max_grad_norm: Annotated[float, Meta(gt=0)] | None
    dropout: Fraction
    validations: PositiveInt


class LargeResolverTrainingConfig(TrainingConfig):
    start: Literal["base", "m_s"]


class RoundTrainingConfig(TrainingConfig):
    validation_rounds: PositiveInt


class RankingTrainingConfig(RoundTrainingConfig):
    wrong_answers: PositiveInt
    favour_common: Fraction
    masked_tokens: Fraction
    masked_regions: Fraction
    masked_weight: NonNegativeFloat


class JointTrainingConfig(RankingTrainingConfig):
    pcr_weight: NonNegativeFloat
    start: Literal["base", "m_l"]


class SharedTrainingConfig(JointTrainingConfig):
    start: Literal["encoder", "base", "m_l", "mb_j", "mb_jc"]  # type: ignore[assignment]
    teacher: Literal["base", "mb_j", "mb_jc"] | None
    teacher_weight: NonNegativeFloat


class DenseTrainingConfig(TrainingConfig):
    loss: ListLoss
    list_size: Annotated[int, Meta(ge=2)] | None
    fit_scale: bool


class VlmTrainingConfig(RoundTrainingConfig):
    wrong_answers: PositiveInt
    favour_common: Fraction
    lm_weight: NonNegativeFloat
    lora_rank: PositiveInt | None


class VlmJointTrainingConfig(VlmTrainingConfig):
    pcr_weight: NonNegativeFloat
    start: Literal["vlm_zero_shot", "vlm"]


class VlmDenseTrainingConfig(DenseTrainingConfig):
    lora_rank: PositiveInt | None


class VlmSourceConfig(ConfigSection):
    model: str
    max_train_dialogs: PositiveInt | None
    resolver: Literal["vlm_resolver", "m_l"]
    text_encoder: str
    in_tables: bool


class VdBertConfig(ConfigSection):
    encoder: str
    checkpoint: str | None
    checkpoint_config: str | None


class SplitFiles(ConfigSection):
    train: str
    val: str
    test: str | None = None


class SystemFiles(ConfigSection):
    val: str
    test: str | None = None


class CaseStudyConfig(ConfigSection):
    dialogs: list[int | str]
    joint: tuple[Identifier, Identifier] | None
    pruning: tuple[Identifier, Identifier] | None


class FusionConfig(ConfigSection):
    agreed: NonNegativeInt
    confirmed: NonNegativeInt
    first: NonNegativeInt
    dense: NonNegativeInt
    backed: NonNegativeInt
    backed_test: NonNegativeInt


class RunConfig(ConfigSection):
    run: Identifier
    seeds: Annotated[list[NonNegativeInt], Meta(min_length=1)]
    precision: Precision
    threads: PositiveInt
    gpu: bool
    processes: PositiveInt
    save_minutes: NonNegativeFloat
    activation_memory_gb: Annotated[float, Meta(gt=0)] | None
    changed_code: Literal["refuse", "keep", "rebuild"]
    demo: DemoConfig | None
    data_dir: str
    dialogs: SplitFiles | None
    visdial: Literal["v1.0", "v0.9"]
    images: list[str]
    detector: str
    extract_shards: PositiveInt
    evalai: str | None
    urls: dict[str, str]
    features: str | Annotated[list[str], Meta(min_length=1)]
    vispro_split: Literal["origin", "file"]
    max_dialogs: DialogLimits
    tuning: TuningConfig
    encoder: str
    checkpoint: str | None
    checkpoint_config: str | None
    image_stream: ImageStreamConfig
    scoring: Literal["per_candidate", "shared"]
    span_head: SpanHeadConfig
    min_resolver_f1: Fraction
    heads: HeadSelectionConfig
    label_shards: PositiveInt
    score_shards: PositiveInt
    history_rules: Annotated[list[str], Meta(min_length=1)]
    dense_val_rounds: Literal["all", "labelled"]
    extra_models: list[Identifier]
    resolver: str | None
    pruning_clusters: SplitFiles | None
    models: dict[Identifier, dict[str, Any]]
    systems: dict[Identifier, SystemFiles]
    table_style: Literal["plain", "detailed"]
    cases: CaseStudyConfig
    vd_bert: VdBertConfig
    vlm: VlmSourceConfig
    text_encoders: dict[Annotated[str, Meta(pattern=r"^[a-z0-9_]+$")], str | None]
    pcr_weights: Annotated[list[NonNegativeFloat], Meta(min_length=1)]
    image_ablation_models: list[Identifier]
    fusion: FusionConfig
    base: RankingTrainingConfig
    m_s: TrainingConfig
    m_l: LargeResolverTrainingConfig
    joint: JointTrainingConfig
    joint_shared: SharedTrainingConfig
    dense: DenseTrainingConfig
    text_resolver: TrainingConfig
    vd_bert_grounded: RankingTrainingConfig
    vd_bert_nsp: RankingTrainingConfig
    vd_bert_generative: RoundTrainingConfig
    vd_bert_dense: DenseTrainingConfig
    vlm_ranking: VlmTrainingConfig
    vlm_joint: VlmJointTrainingConfig
    vlm_dense: VlmDenseTrainingConfig
    vlm_resolver: TrainingConfig


if __name__ == "__main__":
    print(msgspec.json.format(msgspec.json.encode(msgspec.json.schema(RunConfig))).decode())
