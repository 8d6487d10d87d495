from job import Job

from vdpcr.steps.demo_models import write_demo_vlm

with Job(snakemake) as job:
    write_demo_vlm(job.output)
