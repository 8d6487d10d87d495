from job import Job

from vdpcr.steps.prepare import import_features

with Job(snakemake) as job:
    import_features(job.get_inputs(), job.output)
