from job import Job

from vdpcr.features.encoders.registry import fetch_image_encoder

with Job(snakemake) as job:
    fetch_image_encoder(snakemake.params.name, job.output)
