from job import Job

from vdpcr.steps.prepare import merge_labels

with Job(snakemake) as job:
    merge_labels(job.get_inputs("shards"), job.get_input("gold"), job.output)
