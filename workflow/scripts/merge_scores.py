from job import Job

from vdpcr.steps.evaluate import merge_scores

with Job(snakemake) as job:
    merge_scores(job.get_inputs(), job.output)
