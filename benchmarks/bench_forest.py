"""blb_forest beside scikit-learn's forest and R's ranger, on subsets of the same size."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import bayesql
from benchmarks.harness import EXTRA_DATA, Result, Timing, compare_speed, time_call

SUBSETS, TREES = 10, 500
ACCURACY_TOLERANCE = 0.015

RANGER_SCRIPT = """
read <- function(name) read.csv(file.path(commandArgs(TRUE)[1], name), stringsAsFactors = TRUE)
training <- read("training.csv"); held_out <- read("held_out.csv")
parts <- split(training, seq_len(nrow(training)) %% 10)
grow <- function(part) ranger::ranger(
    x = part[names(part) != "type"], y = part$type, num.trees = as.integer(commandArgs(TRUE)[2]),
    num.threads = 2, seed = 1, keep.inbag = TRUE, importance = "impurity", oob.error = FALSE
)
seconds <- min(replicate(2, system.time(forests <<- lapply(parts, grow))[["elapsed"]]))
votes <- sapply(forests, function(forest) rowMeans(predict(forest, held_out, predict.all = TRUE)$predictions))
cat(seconds, mean(round(rowMeans(votes)) == as.integer(held_out$type)))
"""


def time_ranger(training: pd.DataFrame, held_out: pd.DataFrame, trees: int) -> Timing | None:
    """Time ranger; the result is its accuracy. Return None where R or ranger is not installed."""
    with tempfile.TemporaryDirectory() as directory:
        training.to_csv(Path(directory, "training.csv"), index=False)
        held_out.to_csv(Path(directory, "held_out.csv"), index=False)
        try:
            output = subprocess.run(
                ["Rscript", "-", directory, str(trees)], input=RANGER_SCRIPT, capture_output=True, text=True, check=True
            )
        except FileNotFoundError, subprocess.CalledProcessError:
            return None
    return Timing(*map(float, output.stdout.split()))


def time_forest(training: pd.DataFrame, held_out: pd.DataFrame, trees: int) -> Timing:
    """Time blb_forest; the result is its accuracy."""
    con = bayesql.connect()
    con.register("training", training)
    con.register("test", held_out)
    con.execute("CREATE TABLE train AS FROM training")
    call = f"blb_forest('train', 'type ~ .', trees := {trees}, subsets := {SUBSETS})"
    fitting = time_call(lambda: con.execute(f"CREATE OR REPLACE TABLE model AS FROM {call}"))
    [(accuracy,)] = con.execute("SELECT avg((predicted = type)::INT) FROM blb_predict('test', 'model')").fetchall()
    return Timing(fitting.seconds, accuracy)


def compare_with_ranger(case: str, ours: Timing, ranger_timing: Timing | None) -> Iterator[Result]:
    if ranger_timing:
        assert ours.result > ranger_timing.result - ACCURACY_TOLERANCE
        yield compare_speed(case, ours, f"ranger (accuracy {ranger_timing.result:.3f})", ranger_timing)


def case_simulated() -> Iterator[Result]:
    generator, trees = np.random.default_rng(0), 200
    data = pd.DataFrame(generator.normal(size=(22_000, 10))).add_prefix("x")
    data["type"] = np.where(data.x0 * data.x1 + data.x2 + generator.normal(size=len(data)) / 2 > 0, "yes", "no")
    training, held_out = data[:20_000], data[20_000:]
    ours = time_forest(training, held_out, trees)
    case = f"blb_forest, 20,000 rows by 10, {SUBSETS} x {trees} trees (accuracy {ours.result:.3f})"
    yield from compare_with_ranger(case, ours, time_ranger(training, held_out, trees))


def case_scoring() -> Iterator[Result]:
    generator, trees = np.random.default_rng(0), 200
    data = pd.DataFrame(generator.normal(size=(120_000, 10))).add_prefix("x")
    labels = data.x0 * data.x1 + data.x2 + generator.normal(size=len(data)) / 2 > 0
    peer_model = RandomForestClassifier(trees, n_jobs=2, random_state=0).fit(data[:3000], labels[:3000])
    with bayesql.connect() as con:
        con.register("frame", data.assign(y=labels, id=data.index))
        con.execute("CREATE TABLE new AS FROM frame; CREATE VIEW training AS FROM new WHERE id < 3000")
        con.execute(f"CREATE TABLE model AS FROM blb_forest('training', 'y ~ . - id', trees := {trees})")
        query = "SELECT id, estimate, lower, upper FROM blb_predict('new', 'model')"
        ours = time_call(lambda: con.sql(query).to_arrow_table())
    peer = time_call(lambda: peer_model.predict_proba(data)[:, 1])
    assert np.std(ours.result.sort_by("id")["estimate"].to_numpy() - peer.result) < 0.06
    yield compare_speed(f"blb_predict, {trees} trees, 120,000 rows", ours, "scikit-learn, without intervals", peer)


def case_spam() -> Iterator[Result]:
    if not (EXTRA_DATA / "spam.csv").exists():
        return
    data = pd.read_csv(EXTRA_DATA / "spam.csv").sample(frac=1, random_state=0)
    training, held_out = data[:3680], data[3680:]
    ours = time_forest(training, held_out, TREES)
    case = f"blb_forest, spam, {SUBSETS} x {TREES} trees (accuracy {ours.result:.3f})"

    x, y = training.drop(columns="type").to_numpy(), training.type.to_numpy()
    peer = time_call(
        lambda: [
            RandomForestClassifier(TREES, n_jobs=2, random_state=part).fit(x[part::SUBSETS], y[part::SUBSETS])
            for part in range(SUBSETS)
        ]
    )
    probabilities = np.mean(
        [forest.predict_proba(held_out.drop(columns="type").to_numpy()) for forest in peer.result], axis=0
    )
    peer_accuracy = np.mean(peer.result[0].classes_[probabilities.argmax(axis=1)] == held_out.type)
    assert ours.result > peer_accuracy - ACCURACY_TOLERANCE
    yield compare_speed(case, ours, f"scikit-learn (accuracy {peer_accuracy:.3f})", peer, 4)
    yield from compare_with_ranger(case, ours, time_ranger(training, held_out, TREES))
