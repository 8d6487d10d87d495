from pathlib import Path

from job import Job

from vdpcr.experiments import ReportSpec
from vdpcr.steps.report import write_report

with Job(snakemake) as job:
    *outputs, provenance_path = map(Path, snakemake.output)
    write_report(
        job.parse_param("report", ReportSpec),
        job.inputs_by_role,
        snakemake.params.origin_titles,
        snakemake.config,
        outputs,
        provenance_path,
    )
