from job import Job

with Job(snakemake) as job:
    dense_only = snakemake.wildcards.rounds == "labelled"
    job.create_predictor().write_coreferent_rounds(job.get_input("dialogs"), dense_only, job.output)
