"""The inputs and settings of the jobs that depend on a catalog entry.

Parameters are named after the workflow's wildcards. `seed` is a key of `RunPaths.seeds`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vdpcr.errors import InputError
from vdpcr.experiments import (
    EXTERNAL_CLUSTERS,
    GOLD_LABELS,
    TRAINED_OBJECTIVES,
    VLM_SUFFIX,
    Catalog,
    ModelSpec,
    ReportSpec,
)
from vdpcr.planning.config_files import V0_9_LEAK_MESSAGE
from vdpcr.planning.paths import RunPaths

type Inputs = Mapping[str, str | list[str]]
"""Paths by role."""

TRAINING_PARAMS = (
    *("objective", "backbone", "scoring", "history", "settings", "span_head", "image_stream"),
    *("data", "seed", "precision"),
)


class JobPlanner:
    def __init__(self, catalog: Catalog, workflow_root: Path) -> None:
        self.catalog, self.config, self.workflow_root = catalog, catalog.config, workflow_root
        self.paths = RunPaths(catalog.config)

    def describe_data(self, store: str = "") -> str:
        """For captions. It names files, and not where they are."""
        config, paths = self.config, self.paths
        if config["demo"]:
            return "SYNTHETIC demo: generated dialogs, generated features and a tiny base model."
        files = map(Path, paths.feature_names)
        features = ", ".join((f.parent if f.name == "data.mdb" else f).name for f in files)
        if store in paths.extracted_stores:
            features = f"extracted by {Path(self.get_image_encoder(store)).name}"
        if store == VLM_SUFFIX and (cap := config["vlm"]["max_train_dialogs"]):
            features += f", for a VLM that is trained on at most {cap:,} dialogs"
        dataset = f"VisDial {config['visdial']}{' and VisPro 1.1' * paths.is_v1}"
        return (
            f"Data: {', '.join(file.name for file in paths.own_files.values()) or dataset}. "
            f"Features: {features or 'none, so no model (MB included) sees an image'}."
        )

    def get_image_encoder(self, store: str) -> str:
        """The Hub id or the directory of the model that fills the store with this suffix."""
        if store != VLM_SUFFIX:
            return self.config["detector"]
        return f"{self.paths.root}/raw/vlm" if self.config["demo"] else self.config["vlm"]["model"]

    def get_image_encoder_inputs(self, store: str) -> list[str]:
        source = self.get_image_encoder(store)
        return [source] * bool(self.config["demo"] or Path(source).is_dir())

    def get_tokenization_source(self, split: str) -> str:
        data = self.catalog.data
        _check_available(f"The {split} split", data.missing_test if split == "test" else None)
        if split.startswith("vispro_"):
            _check_available("Coreference", data.missing_clusters)
            return self.paths.get_documents(split.removeprefix("vispro_"))
        source = self.config["tuning"]["source"] if split == "tuning" else split
        return f"{self.paths.root}/data/visdial_{source}"

    def get_encoder_inputs(self, encoder: str) -> list[str]:
        """A directory is an input, whose content is tracked. A Hub id is not."""
        if self.config["demo"]:
            return [f"{self.paths.root}/raw/encoder"]
        source = self.catalog.encoders[encoder]
        return [source] * Path(source).is_dir()

    def get_checkpoint_inputs(self, model: str) -> Inputs:
        spec = self.catalog.get_model(model)
        # Checked only here, since VD-BERT's tables on v0.9 do not read the base model.
        if not self.paths.is_v1:
            raise InputError(f"checkpoint: {V0_9_LEAK_MESSAGE}.")
        files = {role: self.paths.get_public_file(name) for role, name in spec.settings.items()}
        return files | {"vocabulary": self.paths.get_encoder(spec.encoder)}

    def get_training_inputs(self, model: str, seed: str) -> Inputs:
        spec, paths = self._get_trained_model(model), self.paths
        tuning_splits = [spec.tuning_split] if spec.tuning_split else []
        start = paths.get_model(spec.start, seed) if spec.start else paths.get_encoder(spec.encoder)
        inputs: dict[str, str | list[str]] = {
            "start": start,
            "dialogs": [paths.get_tokens(split, spec.encoder) for split in spec.train_splits],
            "tuning": [paths.get_tokens(split, spec.encoder) for split in tuning_splits],
            "features": paths.get_features(spec),
        }
        if spec.labels:
            labels_seed = "" if spec.labels == GOLD_LABELS else seed
            inputs["labels"] = f"{paths.root}/{labels_seed}labels/{spec.labels}.parquet"
        if spec.span_head and (spec.span_head["tune_threshold"] or not spec.can_rank):
            inputs["vispro_val"] = paths.get_tokens("vispro_val", spec.encoder)
            inputs["vispro_val_documents"] = paths.get_documents("val")
        if spec.head_source:
            inputs["heads"] = f"{paths.root}/{seed}heads{spec.store}.json"
        if spec.teacher:
            inputs["teacher"] = paths.get_model(spec.teacher, seed)
        if spec.history_file:
            inputs["history_rule"] = spec.history_file
        if spec.needs_resolver:
            if spec.resolver in self.catalog.models:
                inputs["resolver"] = paths.get_model(str(spec.resolver), seed)
            inputs["coreferent_rounds"] = [
                paths.get_coreferent_rounds(spec.resolver, split, "labelled", seed)
                for split in (*spec.train_splits, *tuning_splits)
            ]
        return inputs

    def get_training_params(self, model: str, seed: str) -> dict[str, Any]:
        """By TRAINING_PARAMS: with the inputs, all that determines the trained model."""
        spec = self._get_trained_model(model)
        values = vars(spec) | {
            "data": self.describe_data(spec.store),
            "seed": self.paths.seeds[seed],
            "precision": self.config["precision"],
        }
        return {key: values[key] for key in TRAINING_PARAMS}

    def get_training_param(self, model: str, seed: str, key: str) -> Any:
        return self.get_training_params(model, seed)[key]

    def get_scored_rounds(self, model: str, split: str) -> str:
        return "all" if split == "test" else self.catalog.get_model(model).val_rounds

    def get_scoring_inputs(self, model: str, split: str, seed: str) -> Inputs:
        spec, paths = self.catalog.get_model(model), self.paths
        rounds, source = self.get_scored_rounds(model, split), split.removesuffix("_swapped")
        if not spec.can_rank:
            raise InputError(f"{model} is a resolver, and ranks no answers.")
        if source in spec.train_splits:
            raise InputError(f"{model} is trained on {source}, so it cannot be scored on it.")
        if source != split and not spec.reads_images:
            raise InputError(
                f"{model} reads no image, so it has no image ablation. Set `features`."
            )
        relevant = paths.get_coreferent_rounds(spec.resolver, source, rounds, seed)
        return {
            "model": paths.get_model((split == "test" and spec.test_model) or model, seed),
            "dialogs": paths.get_tokens(source, spec.encoder),
            "coreferent_rounds": relevant if spec.needs_resolver else [],
            "features": paths.get_features(spec, source),
            "history_rule": spec.history_file or [],
        }

    def get_history_rule_name(self, model: str) -> str:
        return self.catalog.get_model(model).history

    def get_external_score_inputs(self, model: str, split: str) -> Inputs:
        if not (name := self.catalog.get_model(model).settings.get(split)):
            raise InputError(f"systems.{model} has no file for {split}. Add one.")
        return {"scores": self.paths.get_public_file(name), "dialogs": self.paths.get_tokens(split)}

    def get_external_cluster_inputs(self, split: str) -> Inputs:
        source = self.config["tuning"]["source"] if split == "tuning" else split
        if not (name := (self.config[EXTERNAL_CLUSTERS] or {}).get(source)):
            raise InputError(f"{EXTERNAL_CLUSTERS} has no file for {source}. Add one.")
        return {
            "clusters": self.paths.get_public_file(name),
            "source": self.paths.get_visdial_files(source)["dialogs"],
            "dialogs": self.paths.get_tokens(split),
        }

    def get_member_scores(self, model: str, split: str, seed: str) -> Inputs:
        members = self._get_available_model(model).members
        return {role: self.paths.get_scores(name, split, seed) for role, name in members.items()}

    def get_resolver_inputs(self, model: str, seed: str, split: str) -> Inputs:
        """For running `model` on a tokenized split."""
        spec, paths = self.catalog.get_model(model), self.paths
        return {
            "model": paths.get_model(model, seed),
            "dialogs": paths.get_tokens(split, spec.encoder),
            "features": paths.get_features(spec, split),
        }

    def get_head_selection_inputs(self, store: str, seed: str) -> Inputs:
        joint_model = self.catalog.get_model("vlm_jc" if store == VLM_SUFFIX else "mb_jc")
        assert joint_model.head_source is not None
        # Without gold labels, the heads are selected on a resolver's.
        split, labels = "vispro_train", f"labels/{GOLD_LABELS}"
        if self.catalog.data.missing_clusters and self.config["resolver"]:
            split, labels = "train", f"{seed}labels/{joint_model.labels}"
        inputs = self.get_resolver_inputs(joint_model.head_source, seed, split)
        return {**inputs, "labels": f"{self.paths.root}/{labels}.parquet"}

    def get_coreferent_round_inputs(self, resolver: str, seed: str, split: str) -> Inputs:
        """`resolver` is the subdirectory of `RunPaths.get_coreferent_rounds`."""
        return self.get_resolver_inputs(resolver.removesuffix("/") or "m_l", seed, split)

    def get_submission_dialogs(self, model: str) -> str:
        return self.paths.get_tokens("test", self.catalog.get_model(model).encoder)

    def get_vispro_test_inputs(self, model: str, seed: str) -> Inputs:
        spec, paths = self.catalog.get_model(model), self.paths
        _check_available("Pronoun F1", self.catalog.data.missing_test_clusters)
        if not spec.can_resolve:
            raise InputError(f"{model} has no trained span head, so it resolves no pronouns.")
        return {
            "model": paths.get_model(model, seed),
            "documents": paths.get_documents("test"),
            "features": paths.get_features(spec),
        }

    def get_metric_inputs(self, model: str, seed: str) -> Inputs:
        spec, paths, inputs = self._get_available_model(model), self.paths, {}
        if spec.can_rank:
            inputs["scores"] = paths.get_scores(model, "val", seed)
            inputs["dialogs"] = paths.get_tokens("val", spec.encoder)
        if spec.can_resolve and not (spec.can_rank and self.catalog.data.missing_test_clusters):
            inputs["clusters"] = paths.get_clusters(model, seed)
            inputs["documents"] = paths.get_documents("test")
        return inputs

    def get_report_inputs(self, report: ReportSpec) -> Inputs:
        """A role `KIND:KEY` has a file per seed, for the row with that key."""
        paths, root, seeds = self.paths, self.paths.root, self.paths.seeds
        labeler, last_model = (
            self.catalog.labeler,
            self.catalog.get_model(report.rows[-1].model if report.rows else "base"),
        )
        relevant = paths.get_coreferent_rounds(
            last_model.resolver, "val", last_model.val_rounds, ""
        )
        encoder = self.catalog.get_model(report.rows[0].model).encoder if report.rows else ""
        inputs_by_kind: dict[str, Inputs] = {
            "scores": {"val": paths.get_tokens("val", encoder)},
            "clusters": {"documents": [paths.get_documents("test")] * paths.is_v1},
            "val_clusters": {"val_clusters": f"{root}/labels/shards/{labeler}.val.0_of_1.parquet"},
            "coreferent_rounds": {"coreferent_rounds": relevant}
            if last_model.needs_resolver
            else {},
            "images": {"images": paths.image_files},
            "train_labels": {
                "train": paths.get_tokens("train"),
                "labels": [f"{root}/{seed}labels/{labeler}.parquet" for seed in seeds],
            },
            "heads": {"heads": f"{root}/heads.json", "attention": f"{root}/attention.json"},
        }
        published = self.workflow_root / f"resources/published/{report.name}.csv"
        inputs: dict[str, str | list[str]] = {
            "splits": paths.get_splits_file("test"),
            "published": [str(published)] * published.exists(),
        }
        for kind in report.reads:
            inputs |= inputs_by_kind.get(kind, {})
            for row in report.rows:
                if files := self._list_model_results(kind, self.catalog.get_model(row.model)):
                    inputs[f"{kind}:{row.key}"] = files
        return inputs

    def _list_model_results(self, kind: str, spec: ModelSpec) -> list[str]:
        paths = self.paths
        match kind:
            case "scores" if spec.can_rank:
                return [paths.get_scores(spec.name, "val", seed) for seed in paths.seeds]
            case "swapped_scores":
                return [paths.get_scores(spec.name, "val_swapped", seed) for seed in paths.seeds]
            case "clusters" if spec.can_resolve and not self.catalog.data.missing_test_clusters:
                return [paths.get_clusters(spec.name, seed) for seed in paths.seeds]
            case "evalai" if self.config["evalai"]:
                path = Path(self.config["evalai"]).expanduser() / f"{spec.name}.json"
                return [str(path)] * path.exists()
        return []

    def _get_trained_model(self, name: str) -> ModelSpec:
        spec = self._get_available_model(name)
        if spec.objective not in TRAINED_OBJECTIVES:
            raise InputError(f"{name} is not trained: its kind is `{spec.objective}`.")
        return spec

    def _get_available_model(self, name: str) -> ModelSpec:
        _check_available(name, self.catalog.explain_unavailable(name))
        return self.catalog.get_model(name)

    def explain_unavailable_report(self, report: ReportSpec) -> str | None:
        catalog, names = self.catalog, [row.model for row in report.rows]
        names += [catalog.labeler] * bool({"val_clusters", "train_labels"} & set(report.reads))
        names += [catalog.mb_jc] * ("heads" in report.reads)
        reasons = [*map(catalog.explain_unavailable, names)]
        reasons += [catalog.data.missing_test_clusters] * (report.reads == ("clusters",))
        return next(filter(None, reasons), None)

    def check_report(self, report: ReportSpec) -> list[str]:
        """An input function that adds no input."""
        _check_available(report.name, self.explain_unavailable_report(report))
        return []

    def list_unavailable_targets(self, reports: Iterable[ReportSpec]) -> list[str]:
        """A line for each reason that the data rules out stages of the method, or reports."""
        catalog, by_reason = self.catalog, defaultdict(list)
        for name in (
            "m_s",
            "m_l",
            catalog.mb_j,
            catalog.mb_jc,
            "base_hp_all",
            catalog.ensemble,
            "vlm",
        ):
            by_reason[catalog.explain_unavailable(name)].append(name)
        for report in reports:
            by_reason[self.explain_unavailable_report(report)].append(report.name)
        by_reason[catalog.data.missing_test].append("submission")
        return [
            f"Unavailable: {', '.join(names)}, since {reason}."
            for reason, names in by_reason.items()
            if reason
        ]

    def list_main_results(self, models: list[str]) -> list[str]:
        """Each model's metrics, and the last ranker's test ranks, as far as the data has them."""
        data, specs = self.catalog.data, list(map(self.catalog.get_model, models))
        if self.paths.own_files and data.missing_test_clusters:
            specs = [spec for spec in specs if spec.can_rank]
        last_ranker = [spec.name for spec in specs if spec.can_rank][-1]
        has_submission = not (self.paths.own_files and data.missing_test)
        metrics = [f"{self.paths.root}/metrics/{spec.name}.json" for spec in specs]
        return metrics + [self.paths.get_submission(last_ranker)] * has_submission


def _check_available(subject: str, reason: str | None) -> None:
    if reason:
        raise InputError(f"{subject} is unavailable: {reason}.")
