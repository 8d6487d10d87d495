from job import Job

from vdpcr.steps.prepare import record_inputs

with Job(snakemake) as job:
    record_inputs(job.get_inputs(), job.output)
