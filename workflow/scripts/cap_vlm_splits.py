from job import Job

from vdpcr.steps.prepare import cap_vlm_splits

with Job(snakemake) as job:
    cap_vlm_splits(
        job.get_input("splits"), job.get_input("train"), snakemake.params.cap, job.output
    )
