from job import Job

from vdpcr.steps.train import train_model

with Job(snakemake) as job:
    if not job.keep_stored_model():
        params = dict(snakemake.params.items())
        train_model(job.output, job.inputs_by_role, params, snakemake.config, job.sources)
