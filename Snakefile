from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/features.smk"
include: "workflow/rules/models.smk"
include: "workflow/rules/phase0.smk"
include: "workflow/rules/phase1.smk"
include: "workflow/rules/phase2.smk"
include: "workflow/rules/results.smk"
include: "workflow/rules/reports.smk"
include: "workflow/rules/tracking.smk"


report: "workflow/report/workflow.rst"


rule main:
    """The paper's method: every model's metrics, and the ensemble's test submission."""
    input:
        planner.list_main_results(catalog.main_models),
        "<results>/inputs.json",


rule vlm:
    """The method on a pretrained vision-language model: metrics, a table and a test submission."""
    input:
        planner.list_main_results(catalog.vlm_models),
        paths.get_report_files(reports["vlm_ablation"]),


rule submission:
    """Only the EvalAI file for the test split."""
    input:
        paths.get_submission(catalog.main_models[-1]),


rule submissions:
    """An EvalAI file for each model of Tables 2 and 5."""
    input:
        sorted(
            {paths.get_submission(r.model) for n in ("table2", "table5") for r in reports[n].rows}
        ),


rule all:
    default_target: True
    input:
        rules.main.input if paths.is_v1 else "<results>/inputs.json",
        rules.submissions.input if paths.is_v1 and not paths.own_files else [],
        [paths.get_report_files(spec) for spec in reports.values() if spec.is_default],
        expand("<results>/metrics/{model}.json", model=config["extra_models"]),


# `snakemake --report` fails if a file of its target is missing, so it gets only the existing ones.
FLAGS = {argument.partition("=")[0] for argument in sys.argv}
if FLAGS & {"--report", "--reporter"} and "--report-after-run" not in FLAGS:

    rule existing_reports:
        """The tables and figures that have been built."""
        default_target: True
        input:
            [f for spec in reports.values() if Path(f := paths.get_report_files(spec)[0]).exists()],
