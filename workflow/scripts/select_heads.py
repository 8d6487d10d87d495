from job import Job

from vdpcr.config import HeadSelectionConfig

with Job(snakemake) as job:
    job.create_predictor().write_selected_heads(
        job.get_input("dialogs"),
        job.get_input("labels"),
        job.parse_param("selection", HeadSelectionConfig),
        job.output,
    )
