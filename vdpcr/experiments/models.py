"""The catalog of models."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from vdpcr.data_profile import profile_data
from vdpcr.errors import InputError
from vdpcr.experiments.specs import (
    EXTERNAL_CLUSTERS,
    GOLD_LABELS,
    VLM_SUFFIX,
    Config,
    ModelSpec,
)
from vdpcr.experiments.variants import add_variants
from vdpcr.history_rules import HISTORY_RULES, RuleReference, uses_coreference


class Catalog:
    def __init__(self, config: Config, requested: Iterable[str] = ()) -> None:
        """`requested` are model names or paths, which may ask for more weights of the PCR loss."""
        self.config, self.data = config, profile_data(config)
        self.has_images = config["features"] != "none"
        self.encoders: dict[str, str] = {"": config["encoder"]}
        """Hugging Face ids or directories, by the suffix that their files have."""
        self.text_resolvers = [f"pcr_{k}" for k, name in config["text_encoders"].items() if name]
        self.labeler = "resolver" if config["resolver"] else "m_l"
        """The resolver that labels train."""
        shared_suffix = "_shared" * (config["scoring"] == "shared")
        self.mb_j, self.mb_jc = f"mb_j{shared_suffix}", f"mb_jc{shared_suffix}"
        self.ensemble = f"{self.mb_jc}_hp_ensemble"
        references = [RuleReference.parse(entry) for entry in config["history_rules"]]
        self.ensemble_rules = [reference.name for reference in references]
        self.history_rules = {
            reference.name: _describe_history_rule(reference)
            for reference in (*map(RuleReference, HISTORY_RULES), *references)
        }
        """For each rule, the fields of a ModelSpec that has it."""

        requested = [*requested, *config["extra_models"], *config["image_ablation_models"]]
        # The weight is a real number, so these models cannot all be listed in advance.
        weights = re.findall(r"_pcr(\d+(?:\.\d+)?(?:e-\d+)?)", f"{requested} {config['models']}")
        self.models: dict[str, ModelSpec] = {}
        self._finetune_names: set[str] = set()
        rankers = [
            self._define_base(),
            *self._define_joint_models([*config["pcr_weights"], *map(float, weights)]),
            *self._define_vd_bert_models(),
            *self._define_vlms(),
        ]
        for spec in (*rankers, *self._define_resolvers(), self._define_fusion()):
            self.models[spec.name] = spec
        for ranker in rankers:
            self._add_finetunes(ranker)
        self.variants: dict[str, str | None] = {}
        """The config's own models, each with the one that it is derived from."""
        for name, files in config["systems"].items():
            self.add_user_model(
                ModelSpec(name=name, title=name, objective="external", settings=files)
            )
        for name, entry in config["models"].items():
            add_variants(self, name, entry)

        specs = self.models.values()
        self.origin_titles = {spec.name: spec.origin_title for spec in specs if spec.origin_title}
        self.vlm_models = self._list_stages("vlm_zero_shot", "vlm", "vlm_jc")
        self.main_models = self._list_stages("base", "m_s", "m_l", self.mb_j, self.mb_jc)

    def _list_stages(self, *names: str) -> list[str]:
        """`names`, then the finetunes of the last ranker. With own dialogs, only the available."""

        def select_available(names: Iterable[str]) -> list[str]:
            return [
                n for n in names if not (self.config["dialogs"] and self.explain_unavailable(n))
            ]

        stages = select_available(names) or [names[0]]
        last_ranker = [name for name in stages if self.models[name].can_rank][-1]
        ensemble = self.models[f"{last_ranker}_hp_ensemble"]
        return stages + select_available([*ensemble.members.values(), ensemble.name])

    def explain_unavailable(self, name: str) -> str | None:
        """Why the run's data cannot produce this model; None if it can."""
        spec, data = self.get_model(name), self.data
        reasons = [
            spec.objective == "coreference" and data.missing_clusters,
            spec.objective == "dense" and data.missing_relevance,
            spec.store == VLM_SUFFIX and data.missing_images,
        ]
        inherited = map(self.explain_unavailable, spec.dependencies)
        return next(
            (reason for reason in chain(reasons, inherited) if isinstance(reason, str)), None
        )

    def get_model(self, name: str) -> ModelSpec:
        if name in self.models:
            return self.models[name]
        hints = [f"Did you mean {m}?" for m in difflib.get_close_matches(name, self.models, 1)]
        valid_names = ", ".join(key for key in self.models if key not in self._finetune_names)
        raise InputError(
            f"{' '.join([f'Unknown model {name!r}.', *hints])} The valid names are {valid_names} "
            "and, for each ranker START, START_hp_ensemble, START_hp_RULE and "
            f"START_hp_RULE_trainval, where RULE is one of {', '.join(self.history_rules)}."
        )

    def list_names(self, *objectives: str) -> list[str]:
        return [name for name, spec in self.models.items() if spec.objective in objectives]

    def get_pcr_variant(self, name: str, weight: float) -> str:
        """The name of the joint model `name` with this weight of the PCR loss."""
        section = self.config["joint" if name == "mb_jc" else "joint_shared"]
        return name if weight == section["pcr_weight"] else f"{name}_pcr{weight:g}"

    def _add_encoder(self, suffix: str, source: str) -> str:
        """Returns the key of `source`. An encoder is stored once, and the demo has only one."""
        if self.config["demo"]:
            return ""
        existing = (key for key, name in self.encoders.items() if name == source)
        key = next(existing, suffix)
        self.encoders[key] = source
        return key

    def _define_base(self) -> ModelSpec:
        config = self.config
        spec = ModelSpec(
            name="base",
            title="ViLBERT",
            objective="ranking",
            settings=config["base"],
            scoring=config["scoring"],
            reads_images=self.has_images,
            image_stream=config["image_stream"] if self.has_images else None,
            priority=2,
            origin_title="Base model",
        )
        return _use_checkpoint(spec, config)

    def _define_span_head(self, reads_selected_heads: bool) -> Config:
        """With only the hidden size that applies, so that a change to the other reruns nothing."""
        section = self.config["span_head"]
        hidden_size = section["hidden_on_heads" if reads_selected_heads else "hidden"]
        return section | {
            "hidden": hidden_size,
            "hidden_on_heads": hidden_size,
            "tune_threshold": section["tune_threshold"] and not self.data.missing_clusters,
        }

    def _define_resolvers(self) -> Iterator[ModelSpec]:
        config = self.config
        m_s = ModelSpec(
            name="m_s",
            title="MB",
            objective="coreference",
            settings=config["m_s"],
            start="base",
            reads_images=self.has_images,
            train_splits=("vispro_train",),
            tuning_split="vispro_val",
            span_head=self._define_span_head(reads_selected_heads=False),
            labels=GOLD_LABELS,
            priority=1,
        )
        yield m_s
        yield replace(
            m_s,
            name="m_l",
            settings=config["m_l"],
            start=config["m_l"]["start"],
            train_splits=("train", "vispro_train"),
            labels="m_s",
        )
        if config["resolver"]:
            yield ModelSpec(
                name="resolver",
                title="Given resolver",
                objective="stored",
                settings={"source": config["resolver"]},
                reads_images=self.has_images,
            )
        for key, source in config["text_encoders"].items():
            if source:
                yield replace(
                    m_s,
                    name=f"pcr_{key}",
                    title={"bert": "BERT", "spanbert": "SpanBERT"}.get(key, key) + ", text only",
                    settings=config["text_resolver"],
                    encoder=self._add_encoder(f"_pcr_{key}", source),
                    start=None,
                    reads_images=False,
                    origin_title=f"Text-only {key}",
                )

        yield replace(
            m_s,
            name="vlm_resolver",
            title="Text resolver",
            settings=config["vlm_resolver"],
            encoder=self._add_encoder("_vlm_resolver", config["vlm"]["text_encoder"]),
            start=None,
            reads_images=False,
            origin_title="The VLM's resolver",
        )

    def _define_joint_models(self, pcr_weights: list[float]) -> Iterator[ModelSpec]:
        for suffix, scoring in (("", "per_candidate"), ("_shared", "shared")):
            settings = self.config[f"joint{suffix}"]
            mb_j = ModelSpec(
                name=f"mb_j{suffix}",
                title="MB-J",
                objective="ranking",
                settings=settings,
                start=None if settings["start"] == "encoder" else settings["start"],
                scoring=scoring,
                reads_images=self.has_images,
                image_stream=self.config["image_stream"] if self.has_images else None,
                span_head=self._define_span_head(reads_selected_heads=False),
                labels=self.labeler,
                teacher=settings.get("teacher"),
            )
            mb_jc = replace(
                mb_j,
                name=f"mb_jc{suffix}",
                title="MB-JC",
                span_head=self._define_span_head(reads_selected_heads=True),
                head_source=self.config["heads"]["model"],
            )
            yield from (mb_j, mb_jc)
            for weight in pcr_weights:
                if (name := self.get_pcr_variant(mb_jc.name, weight)) != mb_jc.name:
                    yield replace(mb_jc, name=name, settings={**settings, "pcr_weight": weight})

    def _define_vd_bert_models(self) -> Iterator[ModelSpec]:
        config = self.config
        encoder = self._add_encoder("_vd_bert", config["vd_bert"]["encoder"])
        variants = {
            "vd_bert": ("all", self.has_images),
            "vd_bert_no_history": ("cap", self.has_images),
            "vd_bert_one_turn": ("last", self.has_images),
            "vd_bert_text_only": ("all", False),
        }
        for name, (history, reads_images) in variants.items():
            finetune = ModelSpec(
                name=name,
                title="VD-BERT",
                objective="ranking",
                settings=config["vd_bert_nsp"],
                backbone="vd_bert",
                dense_section="vd_bert_dense",
                encoder=encoder,
                start=f"{name}_grounded",
                scoring="per_candidate",
                history=history,
                reads_images=reads_images,
            )
            grounded = replace(
                finetune,
                name=f"{name}_grounded",
                settings=config["vd_bert_grounded"],
                start=None,
                origin_title="VD-BERT",
            )
            yield _use_checkpoint(grounded, config["vd_bert"]) if name == "vd_bert" else grounded
            yield finetune
            yield replace(
                finetune,
                name=f"{name}_gen",
                objective="generation",
                settings=config["vd_bert_generative"],
                scoring="generative",
            )

    def _define_vlms(self) -> Iterator[ModelSpec]:
        config = self.config
        resolver = self.labeler if config["resolver"] else config["vlm"]["resolver"]
        unmasked = {"masked_tokens": 0, "masked_regions": 0, "masked_weight": 0}
        vlm = ModelSpec(
            name="vlm",
            title="VLM",
            objective="ranking",
            settings=config["vlm_ranking"] | unmasked,
            backbone="vlm",
            encoder=VLM_SUFFIX,
            store=VLM_SUFFIX,
            scoring="generative",
            resolver=resolver,
            dense_section="vlm_dense",
            priority=2,
        )
        yield replace(
            vlm,
            name="vlm_zero_shot",
            title="VLM (zero-shot)",
            objective="pretrained",
            settings={},
            origin_title="VLM",
        )
        yield vlm
        yield replace(
            vlm,
            name="vlm_jc",
            title="VLM-JC",
            settings=config["vlm_joint"] | unmasked,
            start=config["vlm_joint"]["start"],
            span_head=self._define_span_head(reads_selected_heads=True),
            head_source=config["vlm_joint"]["start"],
            labels=resolver,
        )

    def _add_finetunes(self, start: ModelSpec) -> None:
        """Phase 2: a finetune for each history rule, its twin for test, and their ensemble."""
        config, members = self.config, {}
        resolver = (
            EXTERNAL_CLUSTERS if config["pruning_clusters"] else start.resolver or self.labeler
        )
        for rule, fields in self.history_rules.items():
            name = f"{start.name}_hp_{rule}"
            finetune = ModelSpec(
                name=name,
                title=start.title + "-HP" * (rule != "all"),
                objective="dense",
                settings=config[start.dense_section],
                backbone=start.backbone,
                encoder=start.encoder,
                start=start.name,
                scoring=start.scoring,
                **fields,
                reads_images=start.reads_images,
                resolver=resolver,
                store=start.store,
                val_rounds=config["dense_val_rounds"],
            )
            self._finetune_names.update(self._add_with_test_model(finetune))
            members[rule] = name
        members = {rule: members[rule] for rule in self.ensemble_rules}
        available = {k: name for k, name in members.items() if not self.explain_unavailable(name)}
        ensemble = ModelSpec(
            name=f"{start.name}_hp_ensemble",
            title=f"{start.title}-HP ensemble",
            objective="ensemble",
            encoder=start.encoder,
            scoring=start.scoring,
            members=available or members,
        )
        self.models[ensemble.name] = ensemble
        self._finetune_names.add(ensemble.name)

    def _add_with_test_model(self, finetune: ModelSpec) -> list[str]:
        """Add a finetune, and the one that is also trained on val. Returns their names."""
        name, test_name = finetune.name, f"{finetune.name}_trainval"
        self.models[name] = replace(finetune, test_model=test_name)
        self.models[test_name] = replace(
            finetune,
            name=test_name,
            train_splits=("train", "val"),
            tuning_split=None,
            test_model=None,
        )
        return [name, test_name]

    def add_user_model(
        self, spec: ModelSpec, source: str | None = None, is_listed: bool = True
    ) -> None:
        if spec.name in self.models or spec.name.startswith(("encoder", "detector")):
            raise InputError(f"The model name {spec.name!r} is taken. Choose another.")
        self.models[spec.name] = spec
        if is_listed:
            self.variants[spec.name] = source
        if spec.objective == "dense" and spec.test_model:
            self._add_with_test_model(spec)
        elif spec.objective == "ranking":
            self._add_finetunes(spec)

    def _define_fusion(self) -> ModelSpec:
        members = {"base": "base", "vd_bert": "vd_bert", "mb_j": self.mb_j, "mb_jc": self.mb_jc}
        return ModelSpec(
            name="fusion",
            title="Two-step fusion",
            objective="fusion",
            members=members | {"dense": self.ensemble},
        )


def _describe_history_rule(reference: RuleReference) -> dict[str, Any]:
    return {
        "history": reference.name,
        "history_file": str(reference.path) if reference.path else None,
        "needs_resolver": uses_coreference(reference.load_rule()),
    }


def _use_checkpoint(spec: ModelSpec, section: Config) -> ModelSpec:
    """`spec`, converted from the released checkpoint that `section` names, if it names one."""
    if not section["checkpoint"]:
        return spec
    files = {key: section[key] for key in ("checkpoint", "checkpoint_config") if section[key]}
    return replace(spec, objective="checkpoint", settings=files, scoring="per_candidate")
