from job import Job

from vdpcr.steps.prepare import import_own_dialogs, import_visdial

with Job(snakemake) as job:
    if snakemake.config["dialogs"]:
        import_own_dialogs(job.get_input("dialogs"), snakemake.wildcards.split, job.output)
    else:
        import_visdial(job.get_input("dialogs"), job.get_input("dense"), job.output)
