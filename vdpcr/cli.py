"""The `vdpcr` command. Each command imports what it needs, so that --help is quick."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from vdpcr.config import HistoryRuleName, Precision
from vdpcr.errors import InputError
from vdpcr.features.extractors import DEFAULT_DETECTOR, DEFAULT_VLM
from vdpcr.history_rules import HistoryRule, RuleReference

app = typer.Typer(
    help="Visual dialog helped by pronoun coreference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
evaluate = typer.Typer(help="Score predictions against labels.", no_args_is_help=True)
features = typer.Typer(help="Build a feature store.", no_args_is_help=True)
app.add_typer(evaluate, name="evaluate")
app.add_typer(features, name="features")

ModelName = Annotated[Path, typer.Argument(help="A model's directory, or its Hugging Face Hub id.")]
DialogFile = Annotated[Path, typer.Argument(help="A VisDial file, or your own JSON Lines.")]
Resolver = Annotated[Path | None, typer.Option(help="A resolver to use instead of its own.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")]
Store = Annotated[Path | None, typer.Option(help="A feature store, if the model reads images.")]
Images = Annotated[
    list[Path] | None,
    typer.Option(help="A directory or zip of photographs, in place of a store. May be repeated."),
]
Detector = Annotated[str | None, typer.Option(help="Where its image encoder is, if it has moved.")]
PrecisionOption = Annotated[
    Precision, typer.Option(help="auto is bfloat16 where the hardware has it.")
]
RunConfigFile = Annotated[Path | None, typer.Option(help="The run's config. Default: the demo.")]
UserHistoryRule = Annotated[
    str | None, typer.Option(help="FILE.py:FUNCTION, for a model that was trained with that rule.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace a model in the output directory.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with fractions.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"vdpcr {version('vdpcr')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


@app.command()
def init(directory: Annotated[Path, typer.Argument(help="Where to put it.")]) -> None:
    """Copy the workflow and its configs into a directory."""
    from vdpcr.steps.init import copy_workflow

    copy_workflow(directory)
    print(f"{directory}: ready. There, `snakemake --cores all` runs the demo.")


@app.command()
def train(
    name: Annotated[str, typer.Argument(help="A model's name, such as mb_jc.")],
    config: RunConfigFile = None,
    seed: Annotated[int | None, typer.Option(help="One of its seeds. Default: the first.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: the model's path in the run.")
    ] = None,
    force: Force = False,
) -> None:
    """Run one training job without Snakemake. The run must already have the job's inputs."""
    from vdpcr.steps.standalone_training import train_standalone

    print(f"{train_standalone(name, config, seed, output, force)}: trained")


@app.command()
def ask(
    model: Annotated[Path, typer.Argument(help="A model's directory or Hub id.")] = Path(
        DEFAULT_VLM
    ),
    image: Annotated[
        str | None, typer.Option(help="A photograph or, with --features, an image's id.")
    ] = None,
    caption: Annotated[str, typer.Option(help="What the image shows.")] = "",
    question: Annotated[
        list[str] | None, typer.Option(help="Ask this, and read no input. May be repeated.")
    ] = None,
    candidates: Annotated[
        Path | None, typer.Option(help="A text file with an answer on each line.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many answers to show.")] = 3,
    features: Store = None,
    resolver: Resolver = None,
    detector: Detector = None,
    history_rule: UserHistoryRule = None,
    precision: PrecisionOption = "auto",
) -> None:
    """Hold a dialog about an image. Ctrl-D ends it."""
    from vdpcr.api.loaded_model import LoadedModel
    from vdpcr.api.terminal import Chat
    from vdpcr.io.reading import read_lines

    if image is None and model == Path(DEFAULT_VLM):
        raise InputError("The default model answers about a photograph. Give one with --image.")
    image_input = int(image) if features and image and image.isdecimal() else image
    answers = read_lines(candidates) if candidates else None
    loaded = LoadedModel(model, features, resolver, detector, precision, history_rule)
    if image and not loaded.reads_images:
        print(f"{model} reads only text, so it does not see the image.", file=sys.stderr)
    chat = Chat(loaded, [caption], image_input, answers, top)
    chat.answer_questions(question)


@app.command()
def rank(
    model: ModelName,
    dialogs: DialogFile,
    output: Output,
    features: Store = None,
    images: Images = None,
    detector: Detector = None,
    resolver: Resolver = None,
    history_rule: UserHistoryRule = None,
    precision: PrecisionOption = "auto",
) -> None:
    """Rank the options of every round, in EvalAI's format."""
    from vdpcr.steps.predict import Predictor

    Predictor(
        model, features, precision, resolver, images or (), detector, _load_rule(history_rule)
    ).rank_file(dialogs, output)


@app.command()
def generate(
    model: ModelName,
    dialogs: DialogFile,
    output: Output,
    features: Store = None,
    images: Images = None,
    detector: Detector = None,
    resolver: Resolver = None,
    beams: Annotated[int, typer.Option(help="1 is greedy search.")] = 1,
    history_rule: UserHistoryRule = None,
    precision: PrecisionOption = "auto",
) -> None:
    """Answer every question in a generative model's own words."""
    from vdpcr.steps.predict import Predictor

    predictor = Predictor(
        model, features, precision, resolver, images or (), detector, _load_rule(history_rule)
    )
    predictor.generate_file(dialogs, output, beams)


@app.command()
def resolve(
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="A VisPro file; it needs no labels.")],
    output: Output,
    features: Store = None,
    images: Images = None,
    detector: Detector = None,
    precision: PrecisionOption = "auto",
) -> None:
    """Find each dialog's coreference clusters, as word offsets."""
    from vdpcr.steps.predict import Predictor

    Predictor(model, features, precision, None, images or (), detector).resolve_file(file, output)


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="A rank file or a cluster file.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another of the same kind.")],
    dialogs: Annotated[Path | None, typer.Option(help="The dialogs that were ranked.")] = None,
    dense: Annotated[Path | None, typer.Option(help="Their dense labels, for NDCG.")] = None,
    vispro: Annotated[Path | None, typer.Option(help="The file that was resolved.")] = None,
    as_json: AsJson = False,
) -> None:
    """Paired differences, B - A, with intervals and p-values."""
    from vdpcr.steps.compare import compare_files, format_comparison

    comparison = compare_files(first, second, dialogs, dense, vispro)
    print(json.dumps(comparison, indent=2) if as_json else format_comparison(comparison))


@app.command()
def plan(
    target: Annotated[str, typer.Argument(help="A target, or a path under results/RUN.")] = "all",
    config: RunConfigFile = None,
    measure: Annotated[
        bool, typer.Option(help="Time a few real steps, to project the time.")
    ] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """What a target needs and costs: its inputs, disk space and time. It changes no result."""
    from vdpcr.steps.plan import create_plan, format_plan

    result = create_plan(target, config, measure)
    print(json.dumps(result, indent=2) if as_json else format_plan(result))


@app.command()
def convert(
    checkpoint: Annotated[Path, typer.Argument(help="A visdial-bert, VD-PCR or VD-BERT file.")],
    output: Output,
    config: Annotated[
        Path | None, typer.Option(help="Its config, if not the published one.")
    ] = None,
    vocab: Annotated[
        Path | None, typer.Option(help="Its vocab.txt, if not the published one.")
    ] = None,
    history: Annotated[
        HistoryRuleName, typer.Option(help="The rule it was finetuned with.")
    ] = "all",
    generative: Annotated[
        bool, typer.Option("--generative", help="It is VD-BERT's generative model.")
    ] = False,
    force: Force = False,
) -> None:
    """Turn a released checkpoint into a model directory."""
    from vdpcr.steps.pretrained import convert_checkpoint

    convert_checkpoint(checkpoint, config, vocab, output, history, generative, overwrite=force)


@features.command("import")
def import_features(
    sources: Annotated[
        list[Path],
        typer.Argument(help="LMDB, TSV or HDF5 files, or directories or zips of .npz files."),
    ],
    output: Output,
) -> None:
    """Read published region features into one store."""
    from vdpcr.features.store import MAX_REGIONS, FeatureStore
    from vdpcr.steps import prepare

    print(f"{output}: {prepare.import_features(sources, output)} images")
    store = FeatureStore(output)
    if truncated_count := store.count_images_over(MAX_REGIONS):
        print(f"{truncated_count} have over {MAX_REGIONS} regions; models read only that many.")


@features.command("extract")
def extract_image_features(
    images: Annotated[
        list[Path], typer.Argument(help="Directories or zips. A name ends in its id.")
    ],
    output: Output,
    detector: Annotated[
        str, typer.Option(help="A DETR, SigLIP, DINOv2, CLIP or VLM: its id or directory.")
    ] = DEFAULT_DETECTOR,
    precision: PrecisionOption = "auto",
) -> None:
    """Find each image's regions. A rerun resumes an interrupted one."""
    from vdpcr.steps.extract import extract_features

    print(f"{output}: {extract_features(images, output, detector, precision)} images")


@evaluate.command("ranks")
def evaluate_rank_file(
    file: Annotated[Path, typer.Argument(help="Ranks in EvalAI's format, or as JSON Lines.")],
    dialogs: Annotated[Path, typer.Option(help="The dialogs that were ranked.")],
    dense: Annotated[Path | None, typer.Option(help="Its dense labels, for NDCG.")] = None,
    as_json: AsJson = False,
) -> None:
    """NDCG, MRR, recall and mean rank."""
    from vdpcr.steps.evaluate import evaluate_ranks

    _print_metrics(evaluate_ranks(file, dialogs, dense), as_json)


@evaluate.command("coref")
def evaluate_cluster_file(
    file: Annotated[Path, typer.Argument(help="JSON Lines with clusters or predicted_clusters.")],
    vispro: Annotated[Path, typer.Option(help="The VisPro file that was resolved.")],
    as_json: AsJson = False,
) -> None:
    """Pronoun precision, recall and F1."""
    from vdpcr.steps.evaluate import evaluate_clusters

    _print_metrics(evaluate_clusters(file, vispro), as_json)


def _load_rule(reference: str | None) -> HistoryRule | None:
    return RuleReference.parse(reference).load_rule() if reference else None


def _print_metrics(metrics: dict[str, Any], as_json: bool) -> None:
    from vdpcr.metrics.summary import format_summary

    print(json.dumps(metrics, indent=2) if as_json else format_summary(metrics))


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
