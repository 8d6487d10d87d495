from job import Job

from vdpcr.steps.prepare import merge_stores

with Job(snakemake) as job:
    merge_stores(job.get_inputs(), job.output)
