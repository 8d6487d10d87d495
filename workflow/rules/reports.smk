# A rule for each table and figure of the catalog, under its own name.


for spec in reports.values():
    shown_file, *other_files = paths.get_report_files(spec)

    rule:
        name:
            spec.name
        input:
            from_wildcards(planner.check_report, report=spec),
            **planner.get_report_inputs(spec),
        output:
            report(
                shown_file,
                caption="../report/figure.rst" if "txt" in spec.formats else None,
                category=spec.directory.title(),
                labels={"name": spec.name},
            ),
            other_files,
            provenance=f"<results>/{spec.directory}/{spec.name}.provenance.json",
        log:
            f"<results>/logs/report/{spec.name}.log",
        benchmark:
            f"<results>/benchmarks/report/{spec.name}.tsv"
        conda:
            ENVIRONMENT
        resources:
            **get_resources(memory_gb=4, minutes=20),
        params:
            report=asdict(spec),
            origin_titles=catalog.origin_titles,
        script:
            "../scripts/write_report.py"


rule figure8:
    input:
        paths.get_report_files(reports["cases"]),


rule figure9:
    input:
        rules.figure8.input,
