import json
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import torch

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import JointTrainingConfig, TrainingConfig
from vdpcr.data.mentions import Mention
from vdpcr.data.visdial import read_visdial
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.training.objectives.generation import GenerationObjective
from vdpcr.training.objectives.ranking import CoreferenceSupervision, RankingObjective

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "golden"
CASES = ROOT / "tests" / "cases"
CPU = torch.device("cpu")

WORDS = [word for word in (GOLDEN / "vocab.txt").read_text().split() if word.isalpha()]

TRAINING_CONFIG = TrainingConfig(
    epochs=1,
    schedule_epochs=None,
    batch_size=4,
    encoder_rate=1e-3,
    head_rate=1e-3,
    floor_rate=0,
    warmup=0.1,
    weight_decay=0.01,
    adam_epsilon=1e-6,
    max_grad_norm=None,
    dropout=0.1,
    validations=1,
)
JOINT_CONFIG = JointTrainingConfig(
    **msgspec.structs.asdict(TRAINING_CONFIG),
    wrong_answers=1,
    favour_common=0,
    masked_tokens=0.1,
    masked_regions=0.15,
    masked_weight=1,
    validation_rounds=10,
    pcr_weight=0.1,
    start="base",
)


def optimize_for_cpu(model):
    return optimize_for_inference(model, "float32", CPU)


def read_tree(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return {str(file.relative_to(directory)): file.read_bytes() for file in files}


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def build_visdial_content(dialogs):
    """The official layout, from {image id: (caption, [(question, answer, options)])}."""
    questions, answers, records = {}, {}, []
    for image_id, (caption, rounds) in dialogs.items():
        turns = []
        for question, answer, options in rounds:
            turn = {"question": questions.setdefault(question, len(questions))}
            if answer is not None:
                turn["answer"] = answers.setdefault(answer, len(answers))
            if options:
                turn["answer_options"] = [
                    answers.setdefault(text, len(answers)) for text in options
                ]
                if answer is not None:
                    turn["gt_index"] = options.index(answer)
            turns.append(turn)
        records.append({"image_id": image_id, "caption": caption, "dialog": turns})
    data = {"questions": list(questions), "answers": list(answers), "dialogs": records}
    return {"version": "1.0", "split": "val", "data": data}


def write_visdial_file(path, dialogs):
    return write_json(path, build_visdial_content(dialogs))


def generate_dialogs(dialog_count=4, round_count=4, option_count=13, max_words=9, seed=0):
    """Dialogs in the golden vocabulary, on images 1 to `dialog_count`."""
    rng = np.random.default_rng(seed)

    def generate_sentence():
        return " ".join(rng.choice(WORDS, rng.integers(1, max_words + 1)))

    def generate_round():
        texts = list(dict.fromkeys(generate_sentence() for _ in range(3 * option_count)))[
            :option_count
        ]
        return generate_sentence(), texts[rng.integers(option_count)], texts

    return {
        id_: (generate_sentence(), [generate_round() for _ in range(round_count)])
        for id_ in range(1, dialog_count + 1)
    }


def tokenize_dialogs(dialogs, model, directory, dense=False):
    """With `dense`, each dialog's last round gets random relevance labels."""
    labels = None
    if dense:
        rng = np.random.default_rng(0)
        rows = [
            {
                "image_id": id_,
                "round_id": len(rounds),
                "relevance": rng.random(len(rounds[-1][2])).tolist(),
            }
            for id_, (_, rounds) in dialogs.items()
        ]
        labels = write_json(directory / "dense.json", rows)
    path = write_visdial_file(directory / "dialogs.json", dialogs)
    return TokenizedDialogs.tokenize(read_visdial(path, labels), model.tokenizer)


def generate_labels(tokenized):
    """Two clusters a dialog, made of the first words of its utterances."""
    return {
        image_id: [
            [
                Mention(utterance, 0, 1)
                for utterance in range(first, len(tokenized.get_utterance_indices(image_id)), 3)
            ]
            for first in (0, 1)
        ]
        for image_id in tokenized.image_ids.tolist()
    }


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def build_vispro_line(image_id, origin="train"):
    pronoun = {
        "current_pronoun": [6, 6],
        "candidate_NPs": [[0, 2]],
        "correct_NPs": [[0, 2]],
        "reference_type": 0,
    }
    return {
        "doc_key": f"dl:{origin}:{image_id}",
        "image_file": f"COCO_train2014_{image_id:012d}.jpg",
        "sentences": [
            ["A", "young", "girl", "."],
            ["Is", "n't", "she", "young", "?"],
            ["Yes", "."],
        ],
        "clusters": [[[0, 2], [6, 6]]],
        "pronoun_info": [pronoun],
    }


class MaliciousPickle:
    """Unpickling it without restrictions creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def create_objective(model, tokenized, store):
    if model.template.is_generative:
        return GenerationObjective(model, tokenized, store, 0)
    return RankingObjective(
        model,
        tokenized,
        store,
        JOINT_CONFIG,
        0,
        CoreferenceSupervision(generate_labels(tokenized), 0.1, 1),
    )


def run_snakemake(directory, *arguments, check=True):
    """Run the workflow with `directory` as its working directory, and return what it printed."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile"]
    command += ["--directory", directory, "--cores", "all", *arguments]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (process.returncode == 0) == check, process.stdout[-4000:]
    return process.stdout


def parse_planned_outputs(output):
    """The files that a dry run would write, under results/RUN."""
    outputs = ", ".join(re.findall(r"^ +output: (.*)", output, re.MULTILINE))
    return set(re.findall(r"results/\w+/([^,]+)", outputs))


def run_vdpcr(*arguments, check=True, stdin=""):
    process = subprocess.run(
        [sys.executable, "-m", "vdpcr", *arguments], input=stdin, capture_output=True, text=True
    )
    assert (process.returncode == 0) == check, process.stderr
    return process.stdout if check else process.stderr
