from job import Job

from vdpcr.steps.prepare import cap_test_split

with Job(snakemake) as job:
    cap_test_split(job.get_inputs()[0], snakemake.params.cap, job.output)
