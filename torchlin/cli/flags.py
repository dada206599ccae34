"""Every flag, declared once. None means that it was not given, which leaves the default to its owner."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from torchlin.cli.config import load_defaults, load_run

ModelName = StrEnum("ModelName", ["logreg", "svm", "rbf-svm"])
DatasetName = StrEnum("DatasetName", ["breast-cancer", "digits", "clicks", "census"])
Loss = StrEnum("Loss", ["squared_hinge", "hinge"])
FeatureMap = StrEnum("FeatureMap", ["auto", "exact", "local", "nystroem", "fourier"])
Scale = StrEnum("Scale", ["standard", "minmax", "none"])
Solver = StrEnum("Solver", ["auto", "sgd", "adagrad", "pegasos"])
Strategy = StrEnum("Strategy", ["grid", "random", "halving"])
Format = StrEnum("Format", ["onnx", "sql"])
Dialect = StrEnum("Dialect", ["sqlite", "duckdb", "postgresql"])
Direction = StrEnum("Direction", ["any", "adverse", "favourable"])
Cov = StrEnum("Cov", ["model", "robust", "cluster"])
Backend = StrEnum("Backend", ["auto", "numba", "triton", "torch"])


def _panel(title: str) -> Callable[..., object]:
    def option(text: str, metavar: str | None = None, *names: str, **more: Any) -> object:
        return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=title, **more)

    return option


def _number_or_auto(text: str | None) -> str | None:
    if text is not None and text != "auto":
        try:
            float(text)
        except ValueError:
            raise typer.BadParameter(f"{text!r} is neither a number nor auto.") from None
    return text


_data, _text, _columns = _panel("Data"), _panel("Files"), _panel("Columns")
_model, _solver, _output = _panel("Model"), _panel("Solver"), _panel("Output")
_features, _kernel, _stopping = _panel("Features"), _panel("RBF kernel"), _panel("Early stopping")
_search, _large = _panel("Search"), _panel("Large and long runs")
_inference = _panel("Standard errors")
_threshold, _evaluation, _scorecard = _panel("Threshold"), _panel("Evaluation"), _panel("Scorecard")
_LIST = "COL,..."


@dataclass(kw_only=True)
class InputFlags:
    """Shared by every command."""

    data: Annotated[
        str | None, _data("A file, folder, pattern or URL; with a saved model, - for standard input.", "FILE")
    ] = None
    dataset: Annotated[
        DatasetName | None, _data("Built-in data: breast-cancer, digits, clicks or census.", "NAME")
    ] = None
    rows: Annotated[int | None, _data("The size of --dataset clicks.", "N", min=1)] = None
    format: Annotated[
        str | None, _text("text, parquet, feather, jsonl, stata, sas, xlsx, libsvm, npz or mat.", "NAME")
    ] = None
    sep: Annotated[str | None, _text("The separator: one character, tab or space.", "CHAR")] = None
    quote: Annotated[str | None, _text("The quote mark, or none.", "CHAR")] = None
    header: Annotated[bool | None, _text("Without a header, columns are named 0, 1, ...")] = None
    names: Annotated[list[str] | None, _text("Column names for a file that has no header.", _LIST)] = None
    skip_rows: Annotated[int | None, _text("Lines above the table.", "N", min=0)] = None
    header_rows: Annotated[int | None, _text("Header rows; the first has the names.", "N", min=1)] = None
    skip_footer: Annotated[int | None, _text("Lines below the table.", "N", min=0)] = None
    encoding: Annotated[str | None, _text("Such as cp1252 or utf-16, if not utf-8.", "NAME")] = None
    decimal: Annotated[str | None, _text("The decimal mark: . (default) or ,", "CHAR")] = None
    thousands: Annotated[str | None, _text("The mark that groups digits, if any.", "CHAR")] = None
    day_first: Annotated[
        bool | None, _text("The order in 01/02/2024.", None, "--day-first/--month-first")
    ] = None
    sheet: Annotated[str | None, _text("The sheet of a workbook, if not the first.", "NAME")] = None
    first_index: Annotated[int | None, _text("Of LIBSVM features: 0 or 1.", "N", min=0, max=1)] = None
    transposed: Annotated[bool | None, _text("A square matrix has a column for each label.")] = None
    json: Annotated[bool, _output("Print one JSON object in place of the table.", None, "--json")] = False


@dataclass(kw_only=True)
class LabelFlags(InputFlags):
    """Shared by the commands that read labels."""

    target: Annotated[str | None, _columns("The column of labels.", "COL")] = None
    relabel: Annotated[list[str] | None, _columns("Read one label as another.", "OLD=NEW,...")] = None
    weight: Annotated[str | None, _columns("The column of sample weights.", "COL")] = None


@dataclass(kw_only=True)
class ColumnFlags(LabelFlags):
    """Shared by the commands that choose columns."""

    config: Annotated[
        Path | None,
        typer.Option(
            help="Options in YAML; flags override them.",
            metavar="FILE",
            is_eager=True,
            callback=load_defaults,
        ),
    ] = None
    positive: Annotated[str | None, _columns("Which of two classes is the positive one.", "LABEL")] = None
    features: Annotated[list[str] | None, _columns("Use exactly these columns.", _LIST)] = None
    drop: Annotated[list[str] | None, _columns("Leave these out.", _LIST)] = None
    categorical: Annotated[list[str] | None, _columns("Read these as categories.", _LIST)] = None
    numeric: Annotated[list[str] | None, _columns("Read these as numbers; words are missing.", _LIST)] = None
    date: Annotated[list[str] | None, _columns("Read these as dates; words are missing.", _LIST)] = None
    text: Annotated[list[str] | None, _columns("Read these as free text: TF-IDF of words.", _LIST)] = None
    vector: Annotated[list[str] | None, _columns("Read these as vectors, such as embeddings.", _LIST)] = None
    group: Annotated[str | None, _columns("Keep each group on one side of a split.", "COL")] = None
    time: Annotated[str | None, _columns("Hold out the latest rows by this column.", "COL")] = None
    fold_case: Annotated[bool, _features("Merge levels and labels that differ only by case.")] = False
    min_count: Annotated[int | None, _features("Pool the levels that have fewer rows.", "N", min=1)] = None
    log: Annotated[list[str] | None, _features("Take the logarithm of these.", _LIST)] = None
    hash: Annotated[list[str] | None, _features("Hash these into N buckets (262,144).", "COL[=N],...")] = None
    multi: Annotated[list[str] | None, _features("Split this into several levels.", "COL=SEP")] = None
    cross: Annotated[list[str] | None, _features("Add a cross; hashed, with N.", "COL,COL[=N]")] = None
    spline: Annotated[
        list[str] | None, _features("Fit a smooth curve with N features (4).", "COL[=N],...")
    ] = None
    monotone: Annotated[
        list[str] | None,
        _features("Bin in order: increasing, decreasing or auto (default).", "COL[=WAY],..."),
    ] = None
    special: Annotated[list[str] | None, _features("Keep a code out of the bins.", "COL=X,...")] = None
    sign: Annotated[list[str] | None, _features("Fix the sign of a slope: +1 or -1.", "COL=X,...")] = None
    offset: Annotated[list[str] | None, _features("Add these to the score with weight 1.", _LIST)] = None
    penalty_factor: Annotated[
        list[str] | None, _features("Multiply the penalty on these by X; 0 frees them.", "COL=X,...")
    ] = None
    columns: Annotated[list[str] | None, _features("Any column: {kind: date, name: sold}.", "YAML")] = None


@dataclass(kw_only=True)
class EstimatorFlags:
    """One for each hyperparameter of the estimators."""

    loss: Annotated[Loss | None, _model("For SVMs: squared_hinge (default) or hinge.", "NAME")] = None
    probability: Annotated[bool | None, _model("For SVMs: calibrate, and give probabilities.")] = None
    gamma: Annotated[str | None, _kernel("A number, scale (default) or auto.", "X")] = None
    n_components: Annotated[str | None, _kernel("How many approximate features, or auto (default).", "N")] = (
        None
    )
    feature_map: Annotated[
        FeatureMap | None, _kernel("auto (default), exact, local, nystroem or fourier.", "NAME")
    ] = None
    cache_size: Annotated[float | None, _kernel("MB in which to keep features. Default 2048.", "MB")] = None
    C: Annotated[
        str | None,
        _model("Inverse regularisation strength, or auto. Default 1.", "X", "--C", callback=_number_or_auto),
    ] = None
    alpha: Annotated[float | None, _model("Regularisation strength per row; replaces --C.", "X")] = None
    l1_ratio: Annotated[float | None, _model("Elastic net: 0 (default) is L2, and 1 is L1.", "X")] = None
    scale: Annotated[Scale | None, _model("For numbers: standard (default), minmax or none.", "NAME")] = None
    bins: Annotated[str | None, _features("Bin each numeric column: auto, or how many.", "N")] = None
    crosses: Annotated[str | None, _features("Find interactions: auto, pairs, or at most N.", "N")] = None
    class_weight: Annotated[list[str] | None, _model("balanced, or such as no=1,yes=5.", "SPEC")] = None
    solver: Annotated[Solver | None, _solver("auto (default), sgd, adagrad or pegasos.", "NAME")] = None
    tol: Annotated[float | None, _solver("Tolerance: the relative gap to the optimum.", "X")] = None
    max_epochs: Annotated[int | None, _solver("The most passes over the data.", "N")] = None
    batch_size: Annotated[int | None, _solver("Rows in a mini-batch.", "N")] = None
    learning_rate: Annotated[float | None, _solver("The step size of sgd and adagrad.", "X")] = None
    clip_norm: Annotated[str | None, _solver("The largest gradient norm, or none. Default 5.", "X")] = None
    project: Annotated[bool | None, _solver("Use the projection step of pegasos.")] = None
    shuffle: Annotated[bool | None, _solver("Visit rows in random order. On by default.")] = None
    early_stopping: Annotated[bool | None, _stopping("Keep the best weights on validation.")] = None
    validation_fraction: Annotated[
        float | None, _stopping("Share to hold out if --validation is 0.", "X")
    ] = None
    patience: Annotated[int | None, _stopping("Epochs to wait. Default 5.", "N")] = None
    device: Annotated[str | None, _solver("auto (default), cpu, or a GPU: cuda, cuda:1.", "NAME")] = None
    backend: Annotated[Backend | None, _solver("auto (default), numba, triton or torch.", "NAME")] = None
    memory_limit: Annotated[
        str | None, _large("Train out-of-core above this, as in 2GB. Default: half the free memory.", "SIZE")
    ] = None
    cache_dir: Annotated[Path | None, _large("Keep parsed files here for the next run.", "DIR")] = None
    seed: Annotated[int, _solver("Seeds the split and the solver.", "N", min=0)] = 0


@dataclass(kw_only=True)
class InspectFlags(ColumnFlags):
    """Show what each column of a file would be used as, look for leaks, and write a config to edit."""

    file: Annotated[str | None, typer.Argument(help="The data, as for --data.", metavar="FILE")] = None
    out: Annotated[Path | None, _output("Where to write the config. Default: NAME.yaml.", "FILE")] = None


@dataclass(kw_only=True)
class ModelFlags(EstimatorFlags, ColumnFlags):
    """Shared by the commands that fit."""

    auto: Annotated[bool | None, _model("Choose bins, crosses and C; other flags override it.")] = None
    only: Annotated[list[str] | None, _features("Keep the features made of these alone.", _LIST)] = None
    verbose: Annotated[int, _output("0 turns the progress bar off.", "N", min=0)] = 1

    def __post_init__(self) -> None:
        if self.data is None and self.dataset is None:
            self.dataset = DatasetName("breast-cancer")


_Model = Annotated[ModelName, typer.Option(help="The kind of model.")]
_Test = Annotated[str | None, _data("A file to evaluate the fitted model on.", "FILE")]
_ModelOut = Annotated[Path | None, _output("Save a copy of the model here.", "FILE")]
_LogDir = Annotated[Path, _output("Each run gets a folder in here.", "DIR")]
_RunName = Annotated[str | None, _output("Name the run: its folder is LOG_DIR/NAME/version_N.", "NAME")]
_Report = Annotated[Path | None, _output("Write a report as one HTML page.", "FILE")]
_Saved = Annotated[Path, typer.Argument(help="A saved model.", metavar="MODEL")]
_Keep = Annotated[list[str] | None, _output("Copy these columns to the output.", _LIST)]


@dataclass(kw_only=True)
class TrainFlags(ModelFlags):
    """Fit a model to a file or a built-in data set, print its metrics and save it."""

    model: Annotated[ModelName | None, typer.Option(help="The kind of model. Default logreg.")] = None
    test: _Test = None
    validation: Annotated[str, _data("The share of rows to hold out, or a file.", "SHARE|FILE")] = "0.2"
    threshold: Annotated[str | None, _threshold("f1, cost:FP,FN, capacity:SHARE or a number.", "RULE")] = None
    negative_rate: Annotated[
        float | None, _threshold("The share of the negative rows that --data has kept.", "SHARE")
    ] = None
    report: _Report = None
    devices: Annotated[
        int | None, _large("Train on this many GPUs, or CPU processes.", "N", min=1, max=256)
    ] = None
    init_from: Annotated[Path | None, _large("Train this model incrementally on new data.", "MODEL")] = None
    decay: Annotated[
        float | None, _large("With --init-from: multiply the earlier rows' weights by this.", "SHARE")
    ] = None
    resume: Annotated[
        Path | None, _large("Continue the run in this folder.", "RUN", is_eager=True, callback=load_run)
    ] = None
    out: _ModelOut = None
    log_dir: _LogDir = Path("lightning_logs")
    run_name: _RunName = None


@dataclass(kw_only=True)
class FoldFlags(ModelFlags):
    """Shared by the commands that cross-validate."""

    folds: Annotated[int, _search("How many folds.", "N", "--folds", "--cv", min=2, max=10_000)] = 5
    scoring: Annotated[
        str | None, _search("A scikit-learn scorer. Default: roc_auc, or accuracy.", "NAME")
    ] = None


@dataclass(kw_only=True)
class CvFlags(FoldFlags):
    """Score a model by cross-validation."""

    model: _Model = ModelName.logreg
    out: Annotated[Path | None, _output("Write the out-of-fold predictions here.", "FILE")] = None
    keep: _Keep = None


@dataclass(kw_only=True)
class TuneFlags(FoldFlags):
    """Search for the best hyperparameters by cross-validation, and save the model fitted with them."""

    model: _Model = ModelName.logreg
    grid: Annotated[
        list[str] | None, _search("A hyperparameter's values: C=0.1,1 or C=0.01..100.", "NAME=...")
    ] = None
    subset: Annotated[list[str] | None, _search("Try these features alone too.", _LIST)] = None
    strategy: Annotated[Strategy, _search("grid, random or halving.", "NAME")] = Strategy.grid
    n_iter: Annotated[int, _search("How many candidates a random search tries.", "N", min=1)] = 10
    nested: Annotated[bool, _search("Also run nested cross-validation.")] = False
    test: _Test = None
    out: _ModelOut = None
    plot: Annotated[Path | None, _output("Save a copy of the plot: .png, .svg or .pdf.", "FILE")] = None
    log_dir: _LogDir = Path("lightning_logs")
    run_name: _RunName = None


@dataclass(kw_only=True)
class CompareFlags(FoldFlags):
    """Score these models and scikit-learn's trees on the same folds."""

    models: Annotated[
        list[str] | None,
        _search("Of logreg, logreg-bins, logreg-auto, svm, rbf-svm, tree, forest and boosting.", "NAME,..."),
    ] = None


@dataclass(kw_only=True)
class SavedModelFlags(InputFlags):
    """Shared by the commands that start from a model file."""

    model: _Saved


@dataclass(kw_only=True)
class ScorecardFlags:
    """Shared by the commands that can turn a saved model into points."""

    scorecard: Annotated[bool, _scorecard("Give whole points for each bucket.", None, "--scorecard")] = False
    pdo: Annotated[float | None, _scorecard("The points that double the odds. Default 20.", "X")] = None
    base: Annotated[str | None, _scorecard("A score and its odds. Default 600,50.", "POINTS,ODDS")] = None


@dataclass(kw_only=True)
class EvaluateFlags(ScorecardFlags, SavedModelFlags, LabelFlags):
    """Evaluate a saved model on labelled rows: metrics with intervals, lift, segments and drift."""

    by: Annotated[list[str] | None, _evaluation("Break the metrics down by each of these.", _LIST)] = None
    group: Annotated[str | None, _evaluation("Resample the rows of each group together.", "COL")] = None
    frequency_weights: Annotated[bool, _evaluation("A weight of 5 is five rows, and not one.")] = False
    resamples: Annotated[int, _evaluation("Bootstrap resamples; 0 for none.", "N", min=0)] = 1000
    threshold: Annotated[float | None, _evaluation("Use this in place of the model's threshold.", "X")] = None
    report: _Report = None


@dataclass(kw_only=True)
class PredictFlags(ScorecardFlags, SavedModelFlags):
    """Score every row of a file with a saved model."""

    out: Annotated[Path, _output("Where to write: .csv, .tsv or .parquet; or - for standard output.", "FILE")]
    keep: _Keep = None
    reasons: Annotated[
        int | None, _output("Add the columns that move each score most.", "K", min=1, max=100)
    ] = None
    direction: Annotated[
        Direction | None, _output("Reasons: any, adverse (toward the positive class) or favourable.", "NAME")
    ] = None


@dataclass(kw_only=True)
class ExplainFlags(ScorecardFlags, SavedModelFlags, LabelFlags):
    """Show a model's coefficients; with --data, each row's contributions or an RBF model's importances."""

    top: Annotated[int, _output("How many rows to print.", "N", min=1)] = 30
    permute: Annotated[bool, _evaluation("Permutation importance, for linear models too.")] = False
    intervals: Annotated[bool, _inference("Standard errors and tests; --data has the training rows.")] = False
    cov: Annotated[Cov | None, _inference("The kind of error: model, robust or cluster.", "NAME")] = None
    group: Annotated[str | None, _inference("Cluster the errors by this column.", "COL")] = None
    frequency_weights: Annotated[bool, _inference("A weight of 5 is five rows, and not one.")] = False
    level: Annotated[float, _inference("The intervals' coverage.", "SHARE")] = 0.95
    reference_class: Annotated[str | None, _inference("The class that odds are against.", "LABEL")] = None
    out: Annotated[Path | None, _output("Write all of it: .csv, .tsv or .parquet.", "FILE")] = None
    keep: _Keep = None


@dataclass(kw_only=True)
class ExportFlags(ScorecardFlags):
    """Write a model, with its preprocessing, as ONNX or as one SQL query."""

    model: _Saved
    out: Annotated[Path, typer.Option(help="Where to write.", metavar="FILE")]
    format: Annotated[Format | None, typer.Option(help="By default, the extension of --out.")] = None
    table: Annotated[str | None, typer.Option(help="For SQL: the table to score.", metavar="NAME")] = None
    dialect: Annotated[Dialect | None, typer.Option(help="For SQL: the database. Default sqlite.")] = None
    keep: Annotated[
        list[str] | None, typer.Option(help="For SQL: select these columns too.", metavar=_LIST)
    ] = None
    reasons: Annotated[
        int | None, typer.Option(help="For SQL: add so many reason codes.", metavar="K", min=1, max=100)
    ] = None
    direction: Annotated[Direction | None, typer.Option(help="For SQL: which reasons.")] = None
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
