# From the public files to tokenized splits.


if config["demo"]:

    rule generate_demo:
        """Write the demo in the official formats, with an untrained encoder."""
        output:
            files=[*DATA_FILES, "<results>/raw/images.zip"],
            encoder=directory("<results>/raw/encoder"),
        log:
            "<results>/logs/generate_demo.log",
        benchmark:
            "<results>/benchmarks/generate_demo.tsv"
        conda:
            ENVIRONMENT
        resources:
            **get_resources(memory_gb=2, minutes=20),
        params:
            sizes=config["demo"],
        script:
            "../scripts/generate_demo.py"

    rule generate_demo_vlm:
        """Write an untrained vision-language model."""
        output:
            directory("<results>/raw/vlm"),
        log:
            "<results>/logs/generate_demo_vlm.log",
        benchmark:
            "<results>/benchmarks/generate_demo_vlm.tsv"
        conda:
            ENVIRONMENT
        resources:
            **get_resources(memory_gb=2, minutes=20),
        script:
            "../scripts/generate_demo_vlm.py"


rule download_file:
    """Fetch a public file that data_dir lacks."""
    output:
        f"{DOWNLOADS_DIRECTORY}/{{name}}",
    log:
        f"{DOWNLOADS_DIRECTORY}/logs/{{name}}.log",
    benchmark:
        f"{DOWNLOADS_DIRECTORY}/logs/{{name}}.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=1, minutes=600),
    params:
        url=lambda wildcards: config["urls"][wildcards.name],
    script:
        "../scripts/download_file.py"


rule record_inputs:
    """Record each input file's SHA-256."""
    input:
        DATA_FILES,
        CHECKPOINT_FILES,
    output:
        "<results>/inputs.json",
    log:
        "<results>/logs/record_inputs.log",
    benchmark:
        "<results>/benchmarks/record_inputs.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=1, minutes=60),
    script:
        "../scripts/record_inputs.py"


rule import_visdial:
    """Check a split's dialogs, join their dense labels and store them as Parquet."""
    input:
        unpack(from_wildcards(paths.get_visdial_files)),
    output:
        directory("<results>/data/visdial_{split}"),
    log:
        "<results>/logs/import_visdial/{split}.log",
    benchmark:
        "<results>/benchmarks/import_visdial/{split}.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    script:
        "../scripts/import_visdial.py"


rule split_dialogs:
    """Align VisPro with VisDial, and keep evaluation dialogs out of training."""
    input:
        visdial=expand("<results>/data/visdial_{split}", split=paths.splits),
        vispro=paths.vispro_files,
    output:
        splits=paths.get_splits_file("train"),
        documents=[paths.get_documents(split) for split in paths.vispro_splits],
        gold="<results>/labels/vispro.parquet",
    log:
        "<results>/logs/split_dialogs.log",
    benchmark:
        "<results>/benchmarks/split_dialogs.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    params:
        vispro_split=config["vispro_split"],
        caps=config["max_dialogs"] | {"test": None},
        tuning=config["tuning"],
    script:
        "../scripts/split_dialogs.py"


rule cap_test_split:
    """Apply the one cap that no model depends on."""
    input:
        paths.get_splits_file("train"),
    output:
        paths.get_splits_file("test"),
    log:
        "<results>/logs/cap_test_split.log",
    benchmark:
        "<results>/benchmarks/cap_test_split.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=1, minutes=20),
    params:
        cap=config["max_dialogs"]["test"],
    script:
        "../scripts/cap_test_split.py"


rule cap_vlm_splits:
    """Apply the vision-language models' own cap."""
    input:
        splits=paths.get_splits_file("train"),
        train="<results>/data/visdial_train",
    output:
        paths.get_splits_file("train", VLM_SUFFIX),
    log:
        "<results>/logs/cap_vlm_splits.log",
    benchmark:
        "<results>/benchmarks/cap_vlm_splits.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    params:
        cap=config["vlm"]["max_train_dialogs"],
    script:
        "../scripts/cap_vlm_splits.py"


rule tokenize_split:
    """Tokenize a split into files that later steps memory-map."""
    input:
        source=from_wildcards(planner.get_tokenization_source),
        splits=lambda wildcards: paths.get_splits_file(wildcards.split, wildcards.encoder),
        model=from_wildcards(paths.get_encoder),
    output:
        directory("<results>/data/tokens{encoder}/{split}"),
    log:
        "<results>/logs/tokenize_split/{split}{encoder}.log",
    benchmark:
        "<results>/benchmarks/tokenize_split/{split}{encoder}.tsv"
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    script:
        "../scripts/tokenize_split.py"
