# Predictions, the ensemble, metrics and submissions.

SCORE_SHARD = ".{shard}_of_{shards}" if config["score_shards"] > 1 else ""
SCORED_MODEL = f"(?!{match_any(catalog.list_names('ensemble', 'fusion', 'external'))}/){MODEL_NAME}"


rule score_options:
    """Score every option of a split or a shard. In val_swapped, dialogs get others' images."""
    input:
        unpack(from_wildcards(planner.get_scoring_inputs)),
    output:
        (temp if SCORE_SHARD else str)(
            f"<results>/{{seed}}scores/{{model}}/{{split}}{SCORE_SHARD}.parquet"
        ),
    log:
        f"<results>/{{seed}}logs/score_options/{{model}}.{{split}}{SCORE_SHARD}.log",
    benchmark:
        f"<results>/{{seed}}benchmarks/score_options/{{model}}.{{split}}{SCORE_SHARD}.tsv"
    wildcard_constraints:
        model=SCORED_MODEL,
        split="val|val_swapped|test",
    conda:
        ENVIRONMENT
    threads: config["threads"]
    resources:
        **INFERENCE_RESOURCES,
    params:
        rounds=from_wildcards(planner.get_scored_rounds),
        history=from_wildcards(planner.get_history_rule_name),
        precision=config["precision"],
    script:
        "../scripts/score_options.py"


if SCORE_SHARD:

    rule merge_scores:
        """Concatenate the shards."""
        input:
            expand(
                f"<results>/{{seed}}scores/{{model}}/{{split}}{SCORE_SHARD}.parquet",
                shard=range(config["score_shards"]),
                shards=config["score_shards"],
                allow_missing=True,
            ),
        output:
            "<results>/{seed}scores/{model}/{split}.parquet",
        log:
            "<results>/{seed}logs/merge_scores/{model}.{split}.log",
        benchmark:
            "<results>/{seed}benchmarks/merge_scores/{model}.{split}.tsv"
        wildcard_constraints:
            model=SCORED_MODEL,
        conda:
            ENVIRONMENT
        resources:
            **get_resources(memory_gb=2, minutes=20),
        script:
            "../scripts/merge_scores.py"


rule import_scores:
    """Read another system's ranks or scores."""
    input:
        unpack(from_wildcards(planner.get_external_score_inputs)),
    output:
        "<results>/{seed}scores/{model}/{split}.parquet",
    log:
        "<results>/{seed}logs/import_scores/{model}.{split}.log",
    benchmark:
        "<results>/{seed}benchmarks/import_scores/{model}.{split}.tsv"
    wildcard_constraints:
        model=match_any(catalog.list_names("external")),
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=2, minutes=20),
    script:
        "../scripts/import_scores.py"


rule average_scores:
    """The ensemble: the mean of the finetunes' probabilities."""
    input:
        unpack(from_wildcards(planner.get_member_scores)),
    output:
        "<results>/{seed}scores/{model}/{split}.parquet",
    log:
        "<results>/{seed}logs/average_scores/{model}.{split}.log",
    benchmark:
        "<results>/{seed}benchmarks/average_scores/{model}.{split}.tsv"
    wildcard_constraints:
        model=match_any(catalog.list_names("ensemble")),
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=2, minutes=20),
    script:
        "../scripts/average_scores.py"


rule fuse_scores:
    """Put the phase 1 models' most likely answers on top of the ensemble's order."""
    input:
        unpack(from_wildcards(planner.get_member_scores)),
        dialogs=paths.get_tokens("{split}"),
    output:
        "<results>/{seed}scores/{model}/{split}.parquet",
    log:
        "<results>/{seed}logs/fuse_scores/{model}.{split}.log",
    benchmark:
        "<results>/{seed}benchmarks/fuse_scores/{model}.{split}.tsv"
    wildcard_constraints:
        model=match_any(catalog.list_names("fusion")),
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=2, minutes=20),
    params:
        depths=config["fusion"],
    script:
        "../scripts/fuse_scores.py"


rule resolve_vispro:
    """Resolve VisPro's test dialogs."""
    input:
        unpack(from_wildcards(planner.get_vispro_test_inputs)),
    output:
        "<results>/{seed}clusters/{model}.jsonlines",
    log:
        "<results>/{seed}logs/resolve_vispro/{model}.log",
    benchmark:
        "<results>/{seed}benchmarks/resolve_vispro/{model}.tsv"
    conda:
        ENVIRONMENT
    threads: config["threads"]
    resources:
        **INFERENCE_RESOURCES,
    params:
        precision=config["precision"],
    script:
        "../scripts/resolve_vispro.py"


rule compute_metrics:
    """Compute the metrics that apply to a model, with their intervals."""
    input:
        unpack(from_wildcards(planner.get_metric_inputs)),
    output:
        "<results>/{seed}metrics/{model}.json",
    log:
        "<results>/{seed}logs/compute_metrics/{model}.log",
    benchmark:
        "<results>/{seed}benchmarks/compute_metrics/{model}.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=2, minutes=20),
    script:
        "../scripts/compute_metrics.py"


rule write_submission:
    """Turn test scores into an EvalAI file."""
    input:
        scores="<results>/{seed}scores/{model}/test.parquet",
        dialogs=from_wildcards(planner.get_submission_dialogs),
        splits=lambda wildcards: [] if wildcards.capped else paths.get_splits_file("train"),
    output:
        "<results>/{seed}submissions/{capped}{model}.json",
    log:
        "<results>/{seed}logs/write_submission/{capped}{model}.log",
    benchmark:
        "<results>/{seed}benchmarks/write_submission/{capped}{model}.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=2, minutes=20),
    script:
        "../scripts/write_submission.py"
