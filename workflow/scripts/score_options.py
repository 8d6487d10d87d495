from job import Job

with Job(snakemake) as job:
    dense_only = snakemake.params.rounds == "labelled"
    swap_images = snakemake.wildcards.split.endswith("_swapped")
    job.create_predictor().write_scores(
        job.get_input("dialogs"),
        job.get_input("coreferent_rounds"),
        dense_only,
        job.output,
        *job.shard,
        swap_images,
    )
