"""`snakemake --report` after a run that built only some of the tables and figures."""

from PIL import Image

from tests.helpers import run_snakemake


def test_report_has_only_existing_tables_and_figures(tmp_path):
    """The files are written directly, since a report only embeds them. No job may run."""
    run_directory = tmp_path / "results/demo"
    for name in ("tables", "figures"):
        (run_directory / name).mkdir(parents=True)
    for name in ("table4", "vlm_ablation"):  # The second is not in the default target.
        (run_directory / f"tables/{name}.html").write_text("<table></table>")
    Image.new("RGB", (4, 4)).save(run_directory / "figures/tradeoff.png")
    (run_directory / "figures/tradeoff.txt").write_text("On 40 rounds of *val* <marquee>.\n")

    run_snakemake(tmp_path, "--report", "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(name in page for name in ("table4.html", "vlm_ablation.html", "tradeoff.png"))
    assert "table2.html" not in page and not (run_directory / "models").exists()
    assert "On 40 rounds of *val*" in page and "<marquee>" not in page
