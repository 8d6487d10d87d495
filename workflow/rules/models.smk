# Every model: fetched, converted or trained. vdpcr/experiments says which, and from what.

FETCHED_NAMES = [f"encoder{suffix}" for suffix in catalog.encoders]
FETCHED_NAMES += ["detector", f"detector{VLM_SUFFIX}", *catalog.list_names("pretrained", "stored")]
CONVERTED_NAMES = catalog.list_names("checkpoint")


rule fetch_encoder:
    """Store a Hugging Face encoder, and its tokenizer, as a model directory."""
    input:
        from_wildcards(planner.get_encoder_inputs),
    output:
        directory("<results>/models/encoder{encoder}"),
    log:
        "<results>/logs/fetch_encoder{encoder}.log",
    benchmark:
        "<results>/benchmarks/fetch_encoder{encoder}.tsv"
    wildcard_constraints:
        encoder=match_any(catalog.encoders),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    params:
        name=lambda wildcards: catalog.encoders[wildcards.encoder],
    script:
        "../scripts/fetch_encoder.py"


rule fetch_vlm:
    """Store a vision-language model's decoder, and its tokenizer, as a model directory."""
    input:
        planner.get_image_encoder_inputs(VLM_SUFFIX),
    output:
        directory(paths.get_encoder(VLM_SUFFIX)),
    log:
        "<results>/logs/fetch_vlm.log",
    benchmark:
        "<results>/benchmarks/fetch_vlm.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=8, minutes=20),
    params:
        name=lambda _: planner.get_image_encoder(VLM_SUFFIX),
        data=planner.describe_data(VLM_SUFFIX),
    script:
        "../scripts/fetch_vlm.py"


if config["resolver"]:

    rule fetch_resolver:
        """Copy the config's resolver into the run."""
        input:
            [config["resolver"]] * Path(config["resolver"]).is_dir(),
        output:
            directory("<results>/models/resolver"),
        log:
            "<results>/logs/fetch_resolver.log",
        benchmark:
            "<results>/benchmarks/fetch_resolver.tsv"
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **get_resources(memory_gb=4, minutes=20),
        params:
            name=config["resolver"],
        script:
            "../scripts/fetch_resolver.py"


rule convert_checkpoint:
    """Convert a released checkpoint, without training it."""
    input:
        unpack(from_wildcards(planner.get_checkpoint_inputs)),
    output:
        directory("<results>/{seed}models/{model}"),
    log:
        "<results>/{seed}logs/convert_checkpoint/{model}.log",
    benchmark:
        "<results>/{seed}benchmarks/convert_checkpoint/{model}.tsv"
    wildcard_constraints:
        model=match_any(CONVERTED_NAMES),
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=8, minutes=20),
    params:
        data=planner.describe_data(),
    script:
        "../scripts/convert_checkpoint.py"


rule train_model:
    """Train any model of the catalog."""
    input:
        unpack(from_wildcards(planner.get_training_inputs)),
    output:
        directory("<results>/{seed}models/{model}"),
    log:
        "<results>/{seed}logs/train/{model}.log",
    benchmark:
        "<results>/{seed}benchmarks/train/{model}.tsv"
    wildcard_constraints:
        model=f"(?!{match_any(FETCHED_NAMES+ CONVERTED_NAMES)}$){MODEL_NAME}",
    priority: lambda wildcards: catalog.get_model(wildcards.model).priority
    conda:
        ENVIRONMENT
    threads: config["threads"]
    resources:
        **get_resources(16 * config["processes"], minutes=8 * 60, gpu_count=config["processes"]),
    params:
        **{key: from_wildcards(planner.get_training_param, key=key) for key in TRAINING_PARAMS},
    script:
        "../scripts/train_model.py"
