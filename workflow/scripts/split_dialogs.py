from pathlib import Path

from job import Job

from vdpcr.config import DialogLimits, TuningConfig
from vdpcr.steps.prepare import split_dialogs, split_own_dialogs

with Job(snakemake) as job:
    inputs, output = (job.get_inputs("visdial"), job.get_inputs("vispro")), snakemake.output
    sizes = job.parse_param("caps", DialogLimits), job.parse_param("tuning", TuningConfig)
    outputs = Path(output.splits), [Path(path) for path in output.documents], Path(output.gold)
    if snakemake.config["dialogs"]:
        split_own_dialogs(*inputs, *sizes, *outputs)
    else:
        split_dialogs(*inputs, snakemake.params.vispro_split, *sizes, *outputs)
