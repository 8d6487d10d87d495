from job import Job

from vdpcr.steps.pretrained import convert_checkpoint

with Job(snakemake) as job:
    convert_checkpoint(
        job.get_input("checkpoint"),
        job.get_input("checkpoint_config"),
        job.get_input("vocabulary"),
        job.output,
        run_data=snakemake.params.data,
    )
