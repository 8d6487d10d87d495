from job import Job

from vdpcr.steps.evaluate import write_ensemble

with Job(snakemake) as job:
    write_ensemble(job.get_inputs(), job.output)
