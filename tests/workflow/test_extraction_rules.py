"""The workflow with `features: extract`."""

from tests.helpers import ROOT, parse_planned_outputs, run_snakemake, write_json, write_visdial_file
from tests.tiny_image_encoders import save_tiny_image_encoder, write_sample_images
from vdpcr.features.encoders.registry import load_image_encoder
from vdpcr.features.store import FeatureStore


def test_extraction_shards_are_merged_into_one_store(tmp_path_factory, tmp_path):
    detector = save_tiny_image_encoder("detr", tmp_path_factory.mktemp("detr"))
    dialog = "a girl", [("is it", "yes", ["no", "yes"])]
    for split, image_ids in (("train", [1, 2]), ("val", [3])):
        write_visdial_file(tmp_path / f"visdial_0.9_{split}.json", dict.fromkeys(image_ids, dialog))
    config = {
        "visdial": "v0.9",
        "data_dir": ".",
        "features": "extract",
        "images": [write_sample_images(tmp_path / "my images").name],
        "detector": detector,
        "extract_shards": 2,
    }
    config_path = write_json(tmp_path / "config.yaml", config)
    run_snakemake(
        tmp_path, "--configfile", config_path, "--", "results/paper/data/regions_checked.json"
    )
    store = FeatureStore(tmp_path / "results/paper/data/regions.h5")
    assert sorted(regions.image_id for regions in store) == [1, 2, 3]
    assert store.extractor == load_image_encoder(detector).identity
    assert store.read(1, "features").shape == (36, 8)


def test_paper_config_runs_without_published_features_or_checkpoint(tmp_path):
    overrides = ["--config", "features=extract", "checkpoint=null"]
    output = run_snakemake(tmp_path, "-n", "--configfile", ROOT / "config/paper.yaml", *overrides)
    assert "downloads/train2014.zip" in output
    assert "rule train_model" in output and "rule convert_checkpoint" not in output
    assert "lmdb" not in output and "bestmodel" not in output
    assert {"models/base", "tables/table2.md"} <= parse_planned_outputs(output)
