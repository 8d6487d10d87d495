from pathlib import Path

from job import Job

from vdpcr.config import DemoConfig
from vdpcr.data.demo import write_demo
from vdpcr.steps.demo_models import write_demo_encoder

with Job(snakemake) as job:
    encoder = Path(snakemake.output.encoder)
    write_demo(encoder.parent, job.parse_param("sizes", DemoConfig))
    write_demo_encoder(encoder)
