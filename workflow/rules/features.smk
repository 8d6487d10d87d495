# The feature stores: extracted from the images, or imported from published files.

EXTRACTED_STORE = match_any(paths.extracted_stores)


rule fetch_detector:
    """Store the image encoder, so that the shards need no network."""
    input:
        from_wildcards(planner.get_image_encoder_inputs),
    output:
        directory("<results>/models/detector{store}"),
    log:
        "<results>/logs/fetch_detector{store}.log",
    benchmark:
        "<results>/benchmarks/fetch_detector{store}.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    params:
        name=from_wildcards(planner.get_image_encoder),
    script:
        "../scripts/fetch_detector.py"


rule extract_shard:
    """Run the image encoder on a shard of the images. A rerun resumes."""
    input:
        images=from_wildcards(paths.list_image_sources),
        image_content=from_wildcards(paths.list_image_content),
        detector="<results>/models/detector{store}",
        splits=lambda wildcards: paths.get_splits_file(wildcards.test[1:], wildcards.store),
    output:
        temp("<results>/data/regions{store}{test}.{shard}_of_{shards}.h5"),
    log:
        "<results>/logs/extract_shard/{shard}_of_{shards}{store}{test}.log",
    benchmark:
        "<results>/benchmarks/extract_shard/{shard}_of_{shards}{store}{test}.tsv"
    wildcard_constraints:
        store=EXTRACTED_STORE,
    conda:
        ENVIRONMENT
    threads: config["threads"]
    resources:
        **INFERENCE_RESOURCES,
    params:
        detector=from_wildcards(planner.get_image_encoder),
        precision=config["precision"],
    script:
        "../scripts/extract_shard.py"


rule merge_features:
    """Concatenate the shards."""
    input:
        from_wildcards(paths.list_feature_shards),
    output:
        "<results>/data/regions{store}{test}.h5",
    log:
        "<results>/logs/merge_features{store}{test}.log",
    benchmark:
        "<results>/benchmarks/merge_features{store}{test}.tsv"
    wildcard_constraints:
        store=EXTRACTED_STORE,
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=2, minutes=240),
    script:
        "../scripts/merge_features.py"


if not paths.extracts_features:

    rule import_features:
        """Stream the region features into one store."""
        input:
            paths.feature_files,
        output:
            "<results>/data/regions.h5",
        log:
            "<results>/logs/import_features.log",
        benchmark:
            "<results>/benchmarks/import_features.tsv"
        conda:
            ENVIRONMENT
        resources:
            **get_resources(memory_gb=2, minutes=240),
        script:
            "../scripts/import_features.py"


rule check_features:
    """Stop now if any dialog lacks features."""
    input:
        store="<results>/data/regions{store}.h5",
        splits=lambda wildcards: paths.get_splits_file("train", wildcards.store),
        untracked=lambda wildcards: (
            []
            if wildcards.store in paths.extracted_stores
            else ancient(paths.get_splits_file("test"))
        ),
    output:
        "<results>/data/regions{store}_checked.json",
    log:
        "<results>/logs/check_features{store}.log",
    benchmark:
        "<results>/benchmarks/check_features{store}.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=1, minutes=60),
    script:
        "../scripts/check_features.py"
