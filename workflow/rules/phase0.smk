# Phase 0: resolve the pronouns of all of VisDial's training dialogs.


rule label_shard:
    """Resolve a shard of a split, without the dialogs that have gold labels."""
    input:
        unpack(from_wildcards(planner.get_resolver_inputs)),
        gold="<results>/labels/vispro.parquet",
    output:
        "<results>/{seed}labels/shards/{model}.{split}.{shard}_of_{shards}.parquet",
    log:
        "<results>/{seed}logs/label_shard/{model}.{split}.{shard}_of_{shards}.log",
    benchmark:
        "<results>/{seed}benchmarks/label_shard/{model}.{split}.{shard}_of_{shards}.tsv"
    conda:
        ENVIRONMENT
    threads: config["threads"]
    resources:
        **INFERENCE_RESOURCES,
    params:
        precision=config["precision"],
    script:
        "../scripts/label_shard.py"


rule merge_labels:
    """Concatenate the shards. VisPro's gold labels take precedence."""
    input:
        shards=expand(
            "<results>/{seed}labels/shards/{model}.train.{shard}_of_{shards}.parquet",
            shard=range(config["label_shards"]),
            shards=config["label_shards"],
            allow_missing=True,
        ),
        gold="<results>/labels/vispro.parquet",
    output:
        "<results>/{seed}labels/{model}.parquet",
    log:
        "<results>/{seed}logs/merge_labels/{model}.log",
    benchmark:
        "<results>/{seed}benchmarks/merge_labels/{model}.tsv"
    wildcard_constraints:
        model=match_any(catalog.list_names("coreference", "stored")),
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    script:
        "../scripts/merge_labels.py"
