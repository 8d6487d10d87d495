from pathlib import Path

from job import Job

from vdpcr.io.download import download_file

with Job(snakemake) as job:
    manual_copy_path = Path(snakemake.config["data_dir"]) / snakemake.wildcards.name
    download_file(snakemake.params.url, job.output, manual_copy_path)
