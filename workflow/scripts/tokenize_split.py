from job import Job

from vdpcr.steps.prepare import tokenize_split

with Job(snakemake) as job:
    tokenize_split(
        job.get_input("source"),
        job.get_input("splits"),
        snakemake.wildcards.split,
        job.get_input("model"),
        job.output,
    )
