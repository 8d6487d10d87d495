"""Where a run's input files and results are."""

from functools import cache, cached_property
from pathlib import Path

from vdpcr.data_profile import get_dialog_files, scan_dialog_file
from vdpcr.errors import InputError
from vdpcr.experiments import VLM_SUFFIX, Config, ModelSpec, ReportSpec

DOWNLOADS_DIRECTORY = "resources/downloads"
_DENSE_FILES = {
    "train": "visdial_1.0_train_dense_sample.json",
    "val": "visdial_1.0_val_dense_annotations.json",
}
_STOCK_VLM = "vlm_zero_shot"
_COCO_IMAGES = ["train2014.zip", "val2014.zip"]
_VISDIAL_IMAGES = ["VisualDialog_val2018.zip", "VisualDialog_test2018.zip"]


class RunPaths:
    def __init__(self, config: Config) -> None:
        self.config, self.root = config, f"results/{config['run']}"
        # v0.9 has no test split and no dense labels, and VisPro does not fit it.
        self.is_v1 = config["visdial"] == "v1.0"
        self.own_files = get_dialog_files(config)
        """The user's JSON Lines files, by split. There are none for VisDial."""
        has_test = "test" in self.own_files if self.own_files else self.is_v1
        self.splits = ["train", "val", *["test"] * has_test]
        self.vispro_splits = ["train", "val", "test"] * self.is_v1
        self.extracts_features = config["features"] == "extract"
        self.extracted_stores = [""] * self.extracts_features + [VLM_SUFFIX]
        """The suffixes of the feature stores that an image encoder fills."""
        features = config["features"]
        names = [features] if isinstance(features, str) else features
        self.feature_names = [name for name in names if name not in ("none", "extract")]
        first_seed, *other_seeds = config["seeds"]
        self.seeds = {"": first_seed} | {f"seed_{seed}/": seed for seed in other_seeds}
        """By the subdirectory of their results, which the wildcard `seed` holds."""

    # Input files

    def get_public_file(self, name: str) -> str:
        """The user's copy, zipped or not, or else a download.

        Snakemake deletes outputs before it rebuilds them, so nothing in data_dir is ever an output.
        """
        if self.config["demo"]:
            return f"{self.root}/raw/{name}"
        path = Path(self.config["data_dir"]).expanduser() / Path(name).expanduser()
        for candidate in [path, path.with_suffix(".json")] if path.suffix == ".zip" else [path]:
            if candidate.exists():
                return str(candidate)
        if name not in self.config["urls"]:
            raise InputError(f"{path}: no such file, and `urls` has no address for it.")
        return f"{DOWNLOADS_DIRECTORY}/{name}"

    def get_visdial_files(self, split: str) -> dict[str, str]:
        if self.own_files:
            return {"dialogs": str(self.own_files[split])}
        names = {"dialogs": f"visdial_{self.config['visdial'][1:]}_{split}.zip"}
        if self.is_v1 and split in _DENSE_FILES:
            names["dense"] = _DENSE_FILES[split]
        return {role: self.get_public_file(name) for role, name in names.items()}

    @cached_property
    def vispro_files(self) -> list[str]:
        """Those with the coreference labels."""
        if self.own_files:
            return [str(self.own_files[split]) for split in ("train", "val")]
        return [self.get_public_file(f"{s}.vispro.1.1.jsonlines") for s in self.vispro_splits]

    @cached_property
    def feature_files(self) -> list[str]:
        return [self.get_public_file(name) for name in self.feature_names]

    @cached_property
    def data_files(self) -> list[str]:
        visdial = [file for split in self.splits for file in self.get_visdial_files(split).values()]
        return list(dict.fromkeys([*visdial, *self.feature_files, *self.vispro_files]))

    @cached_property
    def checkpoint_files(self) -> list[str]:
        sections, keys = (self.config, self.config["vd_bert"]), ("checkpoint", "checkpoint_config")
        return [self.get_public_file(s[key]) for s in sections for key in keys if s[key]]

    @cached_property
    def image_files(self) -> list[str]:
        """For case studies: those that the config names, or that the run reads anyway."""
        return self.list_image_sources() if self.config["images"] or self.extracts_features else []

    def list_image_content(self, test: str) -> list[str]:
        """For own dialogs, the paths whose content has their photographs, which tracking needs.

        These are directories, except where a directory also has the run's results.
        """
        paths, run_directory = set(), Path(self.root).resolve()
        for split, file in self.own_files.items():
            if (split == "test") == bool(test):
                for name in scan_dialog_file(file).images:
                    image = file.parent / name.replace("\\", "/")
                    paths.add(image if _contains(image.parent, run_directory) else image.parent)
        return sorted(str(path) for path in paths if path.exists())

    def list_image_sources(self, test: str | None = None) -> list[str]:
        """With `test`, which is "_test" or "", own dialogs give only that store's files."""
        if self.own_files:
            return [
                str(f)
                for s, f in self.own_files.items()
                if test is None or (s == "test") == bool(test)
            ]
        official = (
            ["images.zip"] if self.config["demo"] else _COCO_IMAGES + _VISDIAL_IMAGES * self.is_v1
        )
        return [self.get_public_file(name) for name in self.config["images"] or official]

    # Results

    def get_model(self, name: str, seed: str) -> str:
        return f"{self.root}/{seed * (name not in (_STOCK_VLM, 'resolver'))}models/{name}"

    def get_encoder(self, encoder: str) -> str:
        return self.get_model(_STOCK_VLM if encoder == VLM_SUFFIX else f"encoder{encoder}", "")

    def get_tokens(self, split: str, encoder: str = "") -> str:
        return f"{self.root}/data/tokens{encoder}/{split}"

    def get_documents(self, split: str) -> str:
        return f"{self.root}/data/vispro_{split}.parquet"

    def get_scores(self, name: str, split: str, seed: str) -> str:
        return f"{self.root}/{seed}scores/{name}/{split}.parquet"

    def get_clusters(self, name: str, seed: str) -> str:
        return f"{self.root}/{seed}clusters/{name}.jsonlines"

    def get_splits_file(self, split: str, suffix: str = "") -> str:
        """Only test's ids depend on `max_dialogs.test`, and only the VLM's on its own cap."""
        name = "" if split == "test" else suffix if suffix == VLM_SUFFIX else "_uncapped_test"
        return f"{self.root}/data/splits{name}.json"

    def get_features(self, spec: ModelSpec, split: str = "train") -> list[str]:
        """The feature store, then the file that shows that it covers every dialog.

        Extracted test images have a store of their own, so that their cap affects no model.
        """
        if not spec.reads_images:
            return []
        stem = f"{self.root}/data/regions{spec.store}"
        if spec.store in self.extracted_stores and split == "test":
            return [f"{stem}_test.h5"]
        return [f"{stem}.h5", f"{stem}_checked.json"]

    def list_feature_shards(self, store: str, test: str) -> list[str]:
        """`test` is "_test", which is extracted in one job, or "" for all other splits."""
        count = 1 if test else self.config["extract_shards"]
        return [f"{self.root}/data/regions{store}{test}.{i}_of_{count}.h5" for i in range(count)]

    def get_coreferent_rounds(
        self, resolver: str | None, split: str, rounds: str, seed: str
    ) -> str:
        subdirectory = f"{resolver}/" * (resolver != "m_l")
        return f"{self.root}/{seed}relevant/{subdirectory}{split}.{rounds}.parquet"

    def get_submission(self, name: str) -> str:
        """EvalAI accepts only the whole test split, so a part of it goes to a subdirectory."""
        is_capped = bool(self.config["max_dialogs"]["test"])
        return f"{self.root}/submissions/{'capped/' * is_capped}{name}.json"

    def get_report_files(self, report: ReportSpec) -> list[str]:
        return [f"{self.root}/{report.directory}/{report.name}.{kind}" for kind in report.formats]


@cache
def _contains(directory: Path, resolved_path: Path) -> bool:
    return resolved_path.is_relative_to(directory.resolve())
