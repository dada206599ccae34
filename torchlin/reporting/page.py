"""The report: one HTML file that needs no other, and runs no script."""

import base64
import io
import math
from collections.abc import Sequence
from datetime import date
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from sklearn.base import BaseEstimator

from torchlin import __version__
from torchlin.data.arguments import PathLike
from torchlin.data.notes import without_cells
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.estimators.linear import LinearClassifier
from torchlin.model.constrained import with_merged_buckets
from torchlin.reporting import privacy, tables
from torchlin.reporting.cautions import cautions
from torchlin.reporting.display import TextTable
from torchlin.reporting.evaluation import Evaluation
from torchlin.reporting.importance import importance_on
from torchlin.reporting.inference.notes import constraint_notes
from torchlin.reporting.inference.result import Summary
from torchlin.reporting.model_tables import points_table, score_bands, whole_model
from torchlin.reporting.scorecards import Scorecard
from torchlin.reporting.subject import Subject
from torchlin.reporting.uncertainty import Uncertainty, estimated_covariance
from torchlin.runtime.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST, _MOST_COLUMNS = 600, 100
_KINDS_OF_ERROR = {"model": "model-based", "robust": "robust", "cluster": "clustered"}
_NOT_SHOWN = ("log_dir", "verbose", "cache_dir", "columns")


class _Picture(NamedTuple):
    title: str
    png: str


def _picture(title: str, figure: "Figure") -> _Picture:
    figure.savefig(data := io.BytesIO(), format="png", dpi=110)
    return _Picture(title, base64.b64encode(data.getvalue()).decode())


type _Part = _Picture | TextTable | str


def _uncertainty(
    model: LinearClassifier, evaluation: Evaluation, summary: Summary | None
) -> tuple[Uncertainty | None, str]:
    """And a sentence on where the intervals are from, or why there are none."""
    if len(model.classes_) > 2:
        return None, "With more than two classes, torchlin explain --intervals gives the intervals."
    if summary:
        source = f"Intervals are from the training rows, with {_KINDS_OF_ERROR[summary.cov]} standard errors."
        return Uncertainty.from_summary(model, summary), source
    try:
        errors = Uncertainty.of(model, estimated_covariance(model, evaluation))
    except InputError as reason:
        return None, f"There are no intervals. {reason}"
    return errors, "Intervals are approximate: the evaluated rows stand in for the training rows."


def _about_columns(
    model: Classifier, evaluation: Evaluation, summary: Summary | None, card: Scorecard | None
) -> dict[str, Sequence[_Part]]:
    from torchlin.reporting import effects, figures, heat_maps

    sample = evaluation.sample
    if not isinstance(model, LinearClassifier):
        if sample is None or len(set(sample.targets[sample.weights > 0][:300])) < 2:
            return {}
        ranked = figures.importances(importance_on(model, evaluation, 200_000))
        return {"Main effects": [_picture("Permutation importance", ranked)]}
    rare, (errors, source) = (
        privacy.rare_features(model, evaluation),
        _uncertainty(model, evaluation, summary),
    )
    sections = dict[str, Sequence[_Part]]()
    if card:  # Made again from this model, whose inputs have only names that the page may show.
        known = {column.name for column in model.columns_}
        names = {name: title for name, title in card.names.items() if name in known}
        card = Scorecard(model, card.pdo, card.base, card.event, names)
        bands = [score_bands(card, sample)] if sample else []
        sections["Scorecard"] = [*card.scale_notes(), points_table(card, rare), *bands]
    if sample:
        drawn = effects.effects_figure(model, Table(sample.table), errors)
        sections["Main effects"] = [_picture("Main effects", drawn)]
        if maps := heat_maps.heat_maps(model, Table(sample.table)):
            sections["Interactions"] = [_picture("Interactions", maps)]
    caveats = constraint_notes(model) if errors else ()
    return sections | {"Coefficients": [*whole_model(model, rare, errors), source, *caveats]}


def _facts(model: Classifier, data: str) -> dict[str, object]:
    """One that is None is not shown."""
    encoder, profile, names = model.encoder_, model.profile_, model.classes_.tolist()
    counts = {"number": encoder.numbers, "level": encoder.levels}
    size = " and ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count)
    decision, rows = tables.threshold_notes(model), ""
    if len(names) > 2:
        decision = ["The class with the highest score."]
    elif model.threshold_ is None:
        cut = "probability is above 0.5" if hasattr(model, "predict_proba") else "score is above 0"
        decision.insert(0, f"{model.positive_!r} is predicted where its {cut}.")
    if profile:
        is_weighted = not math.isclose(profile.rows, profile.total)
        rows = (
            f"Rows of total weight {profile.total:,.0f}. " if is_weighted else f"{profile.total:,.0f} rows. "
        )
    return {
        "Model": f"{type(model).__name__}, on {size}",
        "Target": model.metadata_.get("recipe", {}).get("target"),
        "Classes": f"{len(names):,}: " + ", ".join(map(str, names[:20])) + ", …" * (len(names) > 20),
        "Positive class": model.positive_,
        "Decision": " ".join(decision),
        "Training": f"{rows}Stopped at epoch {model.n_iter_}: {model.stop_reason_}.",
        "Evaluated on": data or None,
    }


def _settings(model: Classifier) -> TextTable:
    parameters, recipe = model.get_params(deep=False), model.metadata_.get("recipe", {})
    texts = {name: str(value) for name, value in parameters.items() if name not in _NOT_SHOWN}
    texts |= {"C": f"auto: {model.C_:g}"} if model.C_path_ else {}
    texts |= {name: str(recipe[name]) for name in ("target", "weight") if name in recipe}
    columns = list(map(privacy.described, model.columns_[:_MOST_COLUMNS])) or ["a sparse matrix"]
    columns += ["…"] * (len(model.columns_) > _MOST_COLUMNS)
    pairs = [*texts.items(), *zip_longest(["columns"], columns, fillvalue="")]
    rows = [[name, text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"] for name, text in pairs]
    return TextTable("", ["Setting", "Value"], rows, 2)


def write_report(
    model: BaseEstimator,
    evaluation: Evaluation,
    path: PathLike,
    *,
    data: str = "",
    notes: Sequence[str] = (),
    summary: Summary | None = None,
    scorecard: Scorecard | None = None,
) -> None:
    """Write the page. It names no level that fewer than 20 rows hold.

    Args:
        data, notes: what the evaluated rows are, and how they were read.
        summary: the model's, for exact intervals. Without it they are estimated from the evaluated rows.
        scorecard: the model's, to show its points and what each cut-off would accept.
    """
    import jinja2

    from torchlin.metrics import figures
    from torchlin.reporting.figures import has_learning_curve, learning_curve

    model, evaluation = privacy.without_rare_names(Subject.of(model), evaluation)
    model = with_merged_buckets(model)
    rows, names = evaluation.outcomes, evaluation.classes
    curves = {"ROC curve": figures.roc_curve, "Precision and recall": figures.precision_recall_curve}
    curves |= {"Calibration": figures.calibration_curve} if rows.probabilistic else {}
    curves |= {"Confusion matrix": figures.confusion_matrix}
    sections = {
        "Summary": [tables.metrics(evaluation)],
        "Scorecard": [],  # If there is one, it comes here.
        "Results": [
            *(_picture(title, draw(rows, class_names=names)) for title, draw in curves.items()),
            tables.lift(evaluation),
            tables.by_class(evaluation),
            *tables.segments(evaluation, privacy.FEWEST_ROWS),
        ],
        **_about_columns(model, evaluation, summary, scorecard),
        "Training": [_picture("Learning curve", learning_curve(model))] if has_learning_curve(model) else [],
        "Data notes": [
            *dict.fromkeys([*map(without_cells, model.metadata_.get("notes", ())), *notes]),
            tables.columns(evaluation),
        ],
        "Settings": [_settings(model)],
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    template, found = environment.get_template("page.html"), list(cautions(model, evaluation))
    page = template.render(
        facts=_facts(model, data), cautions=found, sections=sections, version=__version__, today=date.today()
    )
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8", "backslashreplace")
