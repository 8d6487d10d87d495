from job import Job

with Job(snakemake) as job:
    job.create_predictor().resolve_file(job.get_input("documents"), job.output)
