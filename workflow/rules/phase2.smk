# Phase 2: the input of the history rules that use coreference.


rule find_coreferent_rounds:
    """Let a resolver find the earlier rounds that each question's pronouns refer to."""
    input:
        unpack(from_wildcards(planner.get_coreferent_round_inputs)),
    output:
        "<results>/{seed}relevant/{resolver}{split}.{rounds}.parquet",
    log:
        "<results>/{seed}logs/find_coreferent_rounds/{resolver}{split}.{rounds}.log",
    benchmark:
        "<results>/{seed}benchmarks/find_coreferent_rounds/{resolver}{split}.{rounds}.tsv"
    wildcard_constraints:
        resolver="(?:vlm_resolver/|resolver/)?",
        rounds="all|labelled",
    conda:
        ENVIRONMENT
    threads: config["threads"]
    resources:
        **INFERENCE_RESOURCES,
    params:
        precision=config["precision"],
    script:
        "../scripts/find_coreferent_rounds.py"


rule import_coreferent_rounds:
    """The same, from another system's clusters."""
    input:
        unpack(from_wildcards(planner.get_external_cluster_inputs)),
    output:
        "<results>/{seed}relevant/pruning_clusters/{split}.{rounds}.parquet",
    log:
        "<results>/{seed}logs/import_coreferent_rounds/{split}.{rounds}.log",
    benchmark:
        "<results>/{seed}benchmarks/import_coreferent_rounds/{split}.{rounds}.tsv"
    wildcard_constraints:
        rounds="all|labelled",
    conda:
        ENVIRONMENT
    resources:
        **get_resources(memory_gb=4, minutes=20),
    script:
        "../scripts/import_coreferent_rounds.py"
