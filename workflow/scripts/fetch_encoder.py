from job import Job

from vdpcr.steps.pretrained import fetch_encoder

with Job(snakemake) as job:
    fetch_encoder(str(next(iter(job.get_inputs()), snakemake.params.name)), job.output)
