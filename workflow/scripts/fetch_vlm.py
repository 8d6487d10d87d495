from job import Job

from vdpcr.steps.pretrained import fetch_vlm

with Job(snakemake) as job:
    fetch_vlm(snakemake.params.name, job.output, snakemake.params.data)
