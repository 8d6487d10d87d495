from job import Job

from vdpcr.features.encoders.registry import load_image_encoder
from vdpcr.steps.extract import extract_shard

with Job(snakemake) as job:
    encoder = load_image_encoder(
        snakemake.params.detector, snakemake.params.precision, job.get_input("detector")
    )
    extract_shard(
        job.get_inputs("images"),
        job.get_input("splits"),
        bool(snakemake.wildcards.test),
        *job.shard,
        job.output,
        encoder,
    )
