"""The catalog of tables and figures."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

from vdpcr.experiments.models import Catalog
from vdpcr.experiments.specs import ReportRow, ReportSpec


def define_reports(catalog: Catalog) -> dict[str, ReportSpec]:
    config, mb_j, mb_jc = catalog.config, catalog.mb_j, catalog.mb_jc
    rules = [rule for rule in catalog.history_rules if rule in catalog.ensemble_rules]
    extra_models = {"mb_jc_shared"} & set(config["extra_models"]) - {mb_jc}

    def get_label(name: str, text: str | None = None) -> str:
        return catalog.get_model(name).format_label(text)

    def define_rows(models: Mapping[str, str], *labels: str) -> tuple[ReportRow, ...]:
        """For `models` by key. Each row's last label is its model's."""
        return tuple(ReportRow(k, name, (*labels, get_label(name))) for k, name in models.items())

    def add_baselines(rows: Iterable[ReportRow], **baselines: list[str]) -> tuple[ReportRow, ...]:
        return tuple(replace(row, baselines=tuple(baselines.get(row.key, ()))) for row in rows)

    def define_rule_rows(key: str, start: str, label: str, rules: list[str]) -> list[ReportRow]:
        return [
            ReportRow(
                f"{key}_hp_{rule}",
                f"{start}_hp_{rule}",
                (get_label(start, label), rule.replace("crf_cap", "crf + cap")),
                baselines=(f"{key}_hp_all",) * (rule != "all"),
            )
            for rule in rules
        ]

    def get_previous_stage(name: str) -> tuple[str, ...]:
        """Of a VLM: for a pruned finetune or an ensemble, the finetune with the whole history."""
        stages, specs = catalog.vlm_models, catalog.models
        trained = [n for n in stages if specs[n].objective not in ("dense", "ensemble")]
        unpruned = [
            n for n in stages if specs[n].objective == "dense" and specs[n].history == "all"
        ]
        earlier = trained[: trained.index(name)] if name in trained else trained + unpruned
        return tuple(n for n in earlier if n != name)[-1:]

    last_ranker = [
        n for n in catalog.main_models if catalog.models[n].objective in ("ranking", "checkpoint")
    ][-1]
    case_models = dict(
        zip(
            ("joint_baseline", "joint_model", "pruning_baseline", "pruning_model"),
            [
                *(config["cases"]["joint"] or ["base", mb_jc]),
                *(config["cases"]["pruning"] or ["base_hp_all", f"{mb_jc}_hp_crf_cap"]),
            ],
            strict=True,
        )
    )
    text_resolvers = {name: name for name in catalog.text_resolvers}
    joint_models = {"mb_j": mb_j, "mb_jc": mb_jc} | {name: name for name in extra_models}
    vlms = {name: name for name in catalog.vlm_models} if config["vlm"]["in_tables"] else {}
    phase_1_models = {"base": "base", "vd_bert": "vd_bert"} | joint_models
    phase_1_models |= {name: name for name in ("vlm_zero_shot", "vlm", "vlm_jc") if vlms}
    joint_models |= {"vlm_jc": "vlm_jc"} if vlms else {}
    phase_2_models = {
        "base_hp_all": "base_hp_all",
        **{f"vd_bert_hp_{r}": f"vd_bert_hp_{r}" for r in ("all", "crf_cap", "ensemble")},
        "mb_j_hp_crf_cap": f"{mb_j}_hp_crf_cap",
        "mb_jc_hp_crf_cap": f"{mb_jc}_hp_crf_cap",
        "mb_j_hp_ensemble": f"{mb_j}_hp_ensemble",
        "mb_jc_hp_ensemble": catalog.ensemble,
        **{name: name for name in ("vlm_jc_hp_crf_cap", "vlm_jc_hp_ensemble") if vlms},
    }
    base_and_mb_jc = define_rows({"base": "base", "mb_jc": mb_jc})
    contexts = {
        "vd_bert_no_history": "No history",
        "vd_bert_one_turn": "One previous turn",
        "vd_bert": "Full history",
        "vd_bert_text_only": "Full history, text only",
    }
    # Without features, vd_bert is the text-only model.
    substitutes = {} if catalog.has_images else {"vd_bert_text_only": "vd_bert"}
    reports = [
        ReportSpec(
            "table1",
            "Pronoun coreference (Table 1 of VD-PCR)",
            "comparisons:build_coreference_table",
            reads=("clusters",),
            label_columns=("Phase", "Model"),
            rows=(
                *define_rows(text_resolvers | {"m_s": "m_s"}, "0"),
                ReportRow("m_l", "m_l", ("0", "MB + pseudo labels"), (*text_resolvers, "m_s")),
                *(
                    ReportRow(key, name, ("1", f"{get_label(name)} + pseudo labels"))
                    for key, name in joint_models.items()
                ),
            ),
        ),
        ReportSpec(
            "table2",
            "Visual dialog (Table 2 of VD-PCR)",
            "comparisons:build_dialog_table",
            reads=("scores", "evalai"),
            label_columns=("Phase", "Model"),
            rows=(
                *add_baselines(define_rows(phase_1_models, "1"), mb_jc=["base"]),
                *add_baselines(define_rows(phase_2_models, "2"), mb_jc_hp_ensemble=["base_hp_all"]),
                *define_rows({"fusion": "fusion"}, "1 + 2"),
                *define_rows({name: name for name in config["systems"]}, "other"),
            ),
        ),
        ReportSpec(
            "table3",
            "MRR by number of clusters (Table 3 of VD-PCR)",
            "breakdowns:build_cluster_count_table",
            reads=("scores", "val_clusters"),
            rows=base_and_mb_jc,
        ),
        ReportSpec(
            "table4",
            "MRR by type of question (Table 4 of VD-PCR)",
            "breakdowns:build_question_mrr_table",
            reads=("scores", "val_clusters"),
            rows=base_and_mb_jc,
        ),
        ReportSpec(
            "table5",
            "History pruning rules (Table 5 of VD-PCR)",
            "comparisons:build_pruning_table",
            reads=("scores", "evalai"),
            label_columns=("Base model", "Rule"),
            rows=(
                *define_rule_rows("mb_jc", mb_jc, "MB-JC", [*rules, "ensemble"]),
                *define_rule_rows("vd_bert", "vd_bert", "VD-BERT", [*rules, "ensemble"]),
                *define_rule_rows(
                    "vlm_jc", "vlm_jc", "VLM-JC", [*rules, "ensemble"] if vlms else []
                ),
            ),
        ),
        ReportSpec(
            "table6",
            "NDCG by type of question (Table 6 of VD-PCR)",
            "breakdowns:build_question_ndcg_table",
            reads=("scores", "val_clusters"),
            label_columns=("Model", "Rule"),
            rows=(
                *define_rule_rows("base", "base", "ViLBERT", ["all"]),
                *define_rule_rows("mb_jc", mb_jc, "MB-JC-HP", rules),
            ),
        ),
        ReportSpec(
            "pronouns", "Pronouns in VisDial", "pronouns:build_pronoun_table", ("train_labels",)
        ),
        ReportSpec(
            "vd_bert_ablation",
            "VD-BERT by context",
            "comparisons:build_context_table",
            reads=("scores",),
            label_columns=("Context",),
            rows=add_baselines(
                [ReportRow(k, substitutes.get(k, k), (label,)) for k, label in contexts.items()],
                vd_bert=list(contexts),
            ),
        ),
        ReportSpec(
            "vd_bert_settings",
            "VD-BERT, discriminative and generative",
            "comparisons:build_settings_table",
            reads=("scores",),
            label_columns=("Setting", "Model"),
            rows=(
                *define_rows({"vd_bert": "vd_bert"}, "discriminative"),
                *define_rows({"vd_bert_gen": "vd_bert_gen"}, "generative"),
            ),
        ),
        ReportSpec(
            "image_ablation",
            "Image ablation",
            "image_ablation:build_image_ablation",
            reads=("scores", "swapped_scores"),
            is_default=catalog.has_images,
            rows=tuple(
                ReportRow(name, name, (name,))
                for name in config["image_ablation_models"] or [last_ranker]
            ),
        ),
        ReportSpec(
            "vlm_ablation",
            "What each stage adds to the vision-language model",
            "comparisons:build_difference_table",
            reads=("scores",),
            rows=tuple(
                ReportRow(name, name, (name,), get_previous_stage(name))
                for name in catalog.vlm_models
            ),
            is_default=bool(vlms),
        ),
        ReportSpec(
            "variants",
            "Variants",
            "variants:build_variant_table",
            reads=("scores", "clusters"),
            rows=tuple(
                ReportRow(
                    name, name, (name,), (source,) if (source := catalog.variants.get(name)) else ()
                )
                for name in dict.fromkeys(
                    filter(None, chain(*(pair[::-1] for pair in catalog.variants.items())))
                )
            ),
            is_default=bool(catalog.variants),
        ),
        ReportSpec(
            "figure5",
            "Figure 5",
            "figures:plot_head_margins",
            reads=("heads",),
            directory="figures",
            formats=("png", "pdf", "txt"),
        ),
        ReportSpec(
            "figure7",
            f"Figure 7: {get_label(mb_jc)} by the weight of its PCR loss",
            "figures:plot_pcr_weights",
            reads=("scores", "clusters"),
            label_columns=("Weight",),
            rows=tuple(
                ReportRow(f"{weight:g}", catalog.get_pcr_variant(mb_jc, weight), (f"{weight:g}",))
                for weight in sorted(config["pcr_weights"])
            ),
            directory="figures",
            formats=("png", "pdf", "csv", "txt"),
        ),
        ReportSpec(
            "tradeoff",
            "NDCG against MRR",
            "figures:plot_tradeoff",
            reads=("scores",),
            rows=define_rows(
                {"base": "base", "vd_bert": "vd_bert", "mb_j": mb_j, "mb_jc": mb_jc}
                | {"mb_jc_hp_ensemble": catalog.ensemble, "fusion": "fusion"}
            ),
            directory="figures",
            formats=("png", "pdf", "csv", "txt"),
        ),
        ReportSpec(
            "cases",
            "Case studies",
            "cases:CaseStudies",
            reads=("scores", "val_clusters", "coreferent_rounds", "images"),
            rows=define_rows(case_models),
            options={
                "dialogs": config["cases"]["dialogs"],
                "history": catalog.get_model(case_models["pruning_model"]).history,
            },
            directory="figures",
            formats=("html",),
        ),
    ]
    options = {
        "table_style": config["table_style"],
        "coreference_dataset": "labeled" if config["dialogs"] else "VisPro",
    }
    # The paper's reports need no other models than VD-BERT's on v0.9, and do not suit own dialogs.
    default_names = (
        ["variants", "image_ablation"] if config["dialogs"] else [r.name for r in reports]
    )
    if config["visdial"] == "v0.9":
        default_names = ["variants", "vd_bert_ablation", "vd_bert_settings"]
    return {
        report.name: replace(
            report,
            options=report.options | options,
            is_default=report.is_default and report.name in default_names,
        )
        for report in reports
    }
