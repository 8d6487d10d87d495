# Phase 1: the attention heads that a joint model's span head reads.


rule select_heads:
    """Score a model's attention heads for coreference, and select the best."""
    input:
        unpack(from_wildcards(planner.get_head_selection_inputs)),
    output:
        "<results>/{seed}heads{store}.json",
    log:
        "<results>/{seed}logs/select_heads{store}.log",
    benchmark:
        "<results>/{seed}benchmarks/select_heads{store}.tsv"
    conda:
        ENVIRONMENT
    threads: config["threads"]
    resources:
        **INFERENCE_RESOURCES,
    params:
        selection=config["heads"],
        precision=config["precision"],
    script:
        "../scripts/select_heads.py"


rule record_attention:
    """Record every head's attention between one dialog's mentions."""
    input:
        unpack(from_wildcards(planner.get_head_selection_inputs, store="")),
    output:
        "<results>/{seed}attention.json",
    log:
        "<results>/{seed}logs/record_attention.log",
    benchmark:
        "<results>/{seed}benchmarks/record_attention.tsv"
    conda:
        ENVIRONMENT
    resources:
        **INFERENCE_RESOURCES,
    params:
        precision=config["precision"],
    script:
        "../scripts/record_attention.py"
