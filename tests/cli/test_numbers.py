"""Binary, multi-label and regression tasks, on MNIST's digits, against the textbooks' formulas."""

import gzip
import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import special, stats

import augtta
from tests.cli.conftest import INPUT, OWN, rows
from tests.images import write_image

COUNT = 160
LINEAR = ["--model", "tests.cli.models:linear", "--size", 28, "--resize", 28, "--mean", 0, "--std", 1]


def targets_of(digits):
    return {"digit": digits, "odd": digits % 2, "large": 1 * (digits > 4), "loop": 1 * np.isin(digits, [0, 6, 8, 9])}


@pytest.fixture(scope="module")
def mnist(data, tmp_path_factory):
    """A folder and its table, and a function that fits a linear model and gives its outputs with their mirrors'."""

    def read(name, start):
        (path,) = (data / "mnist").glob(f"t10k-{name}*")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=start)

    images, digits = read("images", 16).reshape(-1, 28, 28)[:1200], read("labels", 8)[:1200].astype(int)
    root = tmp_path_factory.mktemp("mnist")
    (root / "images").mkdir()
    columns = targets_of(digits)
    lines = ["id,fold,digit,odd,large,loop,tags"]
    for index in range(COUNT + 10):
        Image.fromarray(images[index]).save(root / "images" / f"{index:03}.png")
        tags = " ".join(name for name in ("odd", "large", "loop") if columns[name][index])
        lines.append(
            ",".join(
                map(str, [f"{index:03}.png", int(index >= COUNT), *(own[index] for own in columns.values()), tags])
            )
        )
    (root / "labels.csv").write_text("\n".join(lines))

    def fit(targets):
        x = np.pad(images.reshape(len(images), -1) / 255, ((0, 0), (0, 1)), constant_values=1)
        known = x[COUNT:]
        weights = np.linalg.solve(known.T @ known + 30 * np.eye(785), known.T @ targets[COUNT:])
        state = {"0.weight": weights[:-1].T.reshape(-1, 1, 28, 28), "0.bias": weights[-1]}
        torch.save({name: torch.tensor(value).float() for name, value in state.items()}, root / "own.pt")
        mirrored = images[:COUNT, :, ::-1].reshape(COUNT, -1) / 255
        return np.stack([x[:COUNT] @ weights, mirrored @ weights[:-1] + weights[-1]])

    command = [root / "images", "--labels", root / "labels.csv", "--where", "fold=0", *LINEAR]
    return [*command, "--checkpoint", root / "own.pt"], fit, columns


@pytest.fixture
def evaluate(augtta_command, tmp_path):
    def run(*command):
        files = ["--json", tmp_path / "out.json", "--predictions", tmp_path / "out.csv"]
        precision = [] if "regression" in command else ["--precision", "float32"]
        printed = augtta_command("eval", *command, "--tta", "center,hflip", *precision, *files)
        return printed, json.loads((tmp_path / "out.json").read_text())["results"], rows(tmp_path / "out.csv")

    return run


def ranking(probs, truth):
    """For one label."""
    hits = truth[np.argsort(-probs)]
    said = probs > 0.5
    return {
        "auc": 100 * stats.mannwhitneyu(probs[truth], probs[~truth]).statistic / (truth.sum() * (~truth).sum()),
        "average_precision": 100 * (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean(),
        "f1": 200 * (said & truth).sum() / (said.sum() + truth.sum()),
    }


def mean_ranking(probs, truth):
    figures = [ranking(*own) for own in zip(probs.T, truth.T, strict=True)]
    return {key: np.mean([own[key] for own in figures]) for key in figures[0]}


def kappa(predicted, truth):
    return 100 * (1 - np.mean((predicted - truth) ** 2) / np.mean((predicted[:, None] - truth) ** 2))


def assert_figures(result, want):
    assert {key: result[key] for key in want} == pytest.approx(want, rel=1e-4)
    for key, value in want.items():
        assert result[f"{key}_interval"][0] < value < result[f"{key}_interval"][1]


@pytest.mark.parametrize("outputs", [1, 2])
def test_binary(evaluate, mnist, outputs):
    command, fit, columns = mnist
    truth = columns["odd"][:COUNT] == 1
    logits = fit(np.column_stack([0 * columns["odd"], 6 * columns["odd"] - 3])[:, -outputs:])[..., -1]
    printed, results, table = evaluate(*command, "--task", "binary", "--label-column", "odd")
    for result, probs in zip(results, (special.expit(logits[0]), special.expit(logits).mean(0)), strict=True):
        loss = -np.log(np.where(truth, probs, 1 - probs)).mean()
        assert_figures(
            result, ranking(probs, truth) | {"top1": 100 * np.mean((probs > 0.5) == truth), "log_loss": loss}
        )
    assert "with 1 as the positive one" in printed
    assert f"center (AUC {results[1]['auc'] - results[0]['auc']:+.1f} points" in printed
    assert [row["prediction"] for row in table[:COUNT]] == [str(int(logit > 0)) for logit in logits[0]]


@pytest.mark.parametrize(
    "options", [["--label-column", "odd,large,loop"], ["--label-column", "tags", "--classes", "odd,large,loop"]]
)
def test_multilabel(evaluate, mnist, options):
    command, fit, columns = mnist
    truth = np.column_stack([columns[name] for name in ("odd", "large", "loop")]) == 1
    probs = special.expit(fit(6.0 * truth - 3))
    _, results, table = evaluate(*command, "--task", "multilabel", *options)
    for result, own in zip(results, (probs[0], probs.mean(0)), strict=True):
        assert_figures(result, mean_ranking(own, truth[:COUNT]))
    before, after = (((own > 0.5) != truth[:COUNT]).sum(1) for own in (probs[0], probs.mean(0)))
    assert (results[1]["fixed"], results[1]["broken"]) == ((after < before).sum(), (after > before).sum())
    assert (table[0]["label_name"], float(table[0]["2 loop"])) == ("odd|large", pytest.approx(probs[0, 0, 2], rel=1e-4))


def test_regression(evaluate, mnist):
    command, fit, columns = mnist
    digits = columns["digit"][:COUNT]
    values = fit(1.0 * columns["digit"][:, None])[..., 0]
    printed, results, table = evaluate(*command, "--task", "regression", "--label-column", "digit", "--metric", "QWK")
    for result, own in zip(results, (values[0], values.mean(0)), strict=True):
        errors = {"rmse": np.sqrt(np.mean((own - digits) ** 2)), "mae": np.abs(own - digits).mean()}
        assert_figures(result, errors | {"kappa": kappa(own.round().clip(0, 9), digits)})
    assert results[1]["p_value"] == results[1]["kappa_p_value"] != results[1]["rmse_p_value"]
    assert "kappa range" in printed
    assert [float(table[COUNT][name]) for name in ("label", "prediction", "std")] == pytest.approx(
        [7, values[:, 0].mean(), values[:, 0].std()], rel=1e-4
    )


def test_classes_have_these_figures_too(evaluate, mnist):
    command, fit, columns = mnist
    digits = columns["digit"][:COUNT]
    truth = digits[:, None] == np.arange(10)
    probs = special.softmax(fit(8.0 * np.eye(10)[columns["digit"]])[0], 1)
    printed, (result, _), _ = evaluate(*command, "--label-column", "digit", "--metric", "kappa")
    f1 = mean_ranking(np.eye(10)[probs.argmax(1)], truth)["f1"]
    assert_figures(result, mean_ranking(probs, truth) | {"f1": f1, "kappa": kappa(probs.argmax(1), digits)})
    assert "top-5" in printed


@pytest.fixture
def colours(tmp_path):
    for index in range(3):
        write_image(tmp_path / "images" / f"{index}.jpg", channel=index)
    (tmp_path / "labels.csv").write_text("id,b,fold,r,g\n0,0,0,1,0\n1,0,0,0,1\n2,1,1,0,0\n")
    return [tmp_path / "images", *OWN, "--labels", tmp_path / "labels.csv"]


def test_columns_of_numbers_are_matched_by_name(augtta_command, colours):
    printed = augtta_command("eval", *colours, "--task", "multilabel", "--where", "fold=0,1", "--classes", "r,g,b")
    assert "matched by name" in printed
    assert "center 100.0" in printed
    some = ["--task", "multilabel", "--label-column", "g,r", "--classes", "r,g,b"]
    printed = augtta_command("eval", colours[0], "--model", "tests.cli.models:centred", *INPUT, *colours[-2:], *some)
    assert "center 100.0 – 100.0 100.0" in printed  # blue is predicted, and no false alarm


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--task", "multilabel"], 1, "4 labels (b, fold, r, g), but the model has 3"),
        (["--task", "regression", "--label-column", "r,g,fold", "--classes", "r,g,b"], 1, "'fold' is none of"),
        (["--task", "binary", "--label-column", "r"], 1, "this one has 3"),
        (["--label-column", "r,g,b"], 1, "--task multilabel"),
        (["--label-column", "r", "--metric", "miou"], 1, "no figure of this classification task"),
        (["--label-column", "r", "--metric", "top-5"], 1, "always right"),
        (["--label-column", "r", "--metric", "aux"], 2, "Did you mean auc"),
        (["--task", "regresion"], 2, "Did you mean regression"),
        (["--task", "regression", "--probs", "p.csv"], 2, "no table of probabilities"),
        (["--task", "detection"], 2, "--boxes"),
        (["--task", "binary", "--masks", "m"], 2, "that is for segmentation"),
        (["--label-column", "r", "--tta", "hflip+nms"], 1, "no boxes"),
        (["--label-column", "r", "--window", "8"], 1, "for maps and boxes"),
    ],
)
def test_one_clear_message(augtta_command, colours, options, status, message):
    assert message in augtta_command("eval", *colours, *options, status=status)


@pytest.mark.parametrize(
    ("task", "model", "sample", "want"),
    [
        ("multilabel", "centred", "id,tags\n0,r g\n2,r\n", "id,tags\n0,r\n2,b\n"),
        ("regression", "red_share", "id,y\n0,0\n2,0\n", None),
    ],
)
def test_predict_fills_a_submission(augtta_command, colours, tmp_path, task, model, sample, want):
    (tmp_path / "sample.csv").write_text(sample)
    files = [
        "--like",
        tmp_path / "sample.csv",
        "--out",
        tmp_path / "out.csv",
        *(["--classes", "r,g,b"] if want else []),
    ]
    augtta_command("predict", colours[0], "--model", f"tests.cli.models:{model}", *INPUT, "--task", task, *files)
    if want:
        assert (tmp_path / "out.csv").read_text() == want
    else:
        shares = [float(augtta.read_image(colours[0] / f"{index}.jpg")[0].float().mean()) / 255 for index in (0, 2)]
        assert [float(row["y"]) for row in rows(tmp_path / "out.csv")] == pytest.approx(shares, abs=0.02)


def test_predict_takes_the_rows_of_a_fold(augtta_command, colours):
    printed = augtta_command("predict", *colours, "--label-column", "r", "--where", "fold=1", "--task", "regression")
    assert printed.startswith("path,tta,prediction_0,prediction_1,prediction_2,std_0")
    assert printed.count(".jpg") == printed.count("2.jpg") == 1


@pytest.mark.parametrize(("task", "metric"), [("multilabel", "auc"), ("classification", "f1")])
def test_tune_optimises_the_metric(augtta_command, patchy, tmp_path, task, metric):
    options = ["--task", task, "--metric", metric, "--budget", 3, "--candidates", "d4", "--json", tmp_path / "out.json"]
    printed = augtta_command(
        "tune", patchy, "--model", "tests.cli.models:Corner", *INPUT, *options, "--out", tmp_path / "p.yaml"
    )
    assert f"beats one view ({metric.upper()} on 150 held-out" in printed
    center, tuned, *_ = json.loads((tmp_path / "out.json").read_text())["results"]
    assert tuned[metric] > center[metric] + 5
    assert tuned["cost"] == len(augtta.Policy.load(tmp_path / "p.yaml").views) == 3


def test_a_figure_that_the_images_leave_undefined_costs_no_file(augtta_command, colours, tmp_path):
    options = ["--task", "multilabel", "--label-column", "r,g,b", "--where", "fold=1", "--metric", "auc"]
    printed = augtta_command(
        "eval", *colours, *options, "--json", tmp_path / "out.json", "--report", tmp_path / "out.html"
    )
    assert "cannot be compared with center by AUC" in printed
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["auc"] is None
    assert (tmp_path / "out.html").exists()
