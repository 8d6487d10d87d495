from job import Job

from vdpcr.steps.pretrained import fetch_resolver

with Job(snakemake) as job:
    fetch_resolver(snakemake.params.name, job.output)
