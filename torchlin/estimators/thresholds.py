"""The methods that set a fitted classifier's threshold, or correct it for sampling."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Self

import numpy as np

from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.schema import Label
from torchlin.errors import InputError
from torchlin.fitting.class_weights import class_factors
from torchlin.metrics.scored import ScoredRows
from torchlin.model.fitted import Model
from torchlin.model.inputs import labelled_rows
from torchlin.model.threshold import Decision, best_cut, check_rule, check_share
from torchlin.runtime.distributed import current_group


class ThresholdMixin(Model):
    """For a model of two classes."""

    class_weight: Mapping[Label, float] | str | None

    def _decision(self, positive: Label | None) -> Decision:
        self._require_fitted()
        classes, positive = self.classes_.tolist(), self.positive_ if positive is None else positive
        if len(classes) != 2:
            raise InputError(
                f"Thresholds and sampling rates are for two classes, but there are {len(classes)}."
            )
        if positive not in classes:
            raise InputError(f"positive must be one of {classes}, not {positive!r}.")
        decision = self.decision_ or Decision()
        if decision.negative_rate != 1 and classes.index(positive) != decision.positive:
            raise InputError(
                f"The model was corrected for sampling with {self.positive_!r} as its positive class."
            )
        index = classes.index(positive)
        return replace(
            decision, positive=index, cut=decision.cut if index == decision.positive else -decision.cut
        )

    def set_threshold(self, threshold: float | None, *, positive: Label | None = None) -> Self:
        """Predict `positive` above this probability, or this score if there are none. None is the default."""
        decision, odds = self._decision(positive), self._gives_log_odds()
        low, high = (0, 1) if odds else (-math.inf, math.inf)
        if threshold is None:
            self.decision_ = replace(decision, cut=0.0, rule=None)
        elif isinstance(threshold, Real) and low < threshold < high:
            self.decision_ = replace(
                decision, cut=float(math.log(threshold / (1 - threshold)) if odds else threshold), rule="hand"
            )
        else:
            raise InputError(f"threshold must be a number between {low} and {high}, not {threshold!r}.")
        return self

    def choose_threshold(
        self,
        X: TableLike,
        y: ColumnLike | None,
        sample_weight: ColumnLike | None = None,
        *,
        costs: tuple[float, float] | None = None,
        capacity: float | None = None,
        positive: Label | None = None,
    ) -> Self:
        """Set the threshold that is best on these held-out rows: by default, for F1.

        Args:
            costs: of a false positive and of a false negative.
            capacity: the largest share of the rows to predict as positive.
            positive: the class that is looked for. By default `positive_`.
        """
        decision, rule = self._decision(positive), check_rule(costs, capacity)
        rows = labelled_rows(self, X, y, sample_weight)
        world, scores = current_group(), self.decision_function(rows.table)
        scored = ScoredRows.concat([ScoredRows.of(rows.targets, scores, rows.weights)], world)
        cut = best_cut(scored.ranking(decision.positive), costs, capacity)
        self.decision_ = replace(decision, cut=world.broadcast_object(cut), rule=rule)
        return self

    def correct_for_sampling(self, negative_rate: float, *, positive: Label | None = None) -> Self:
        """Move the intercept to the population's, if training had this share of its negative rows.

        A second call replaces the first. Any threshold keeps its probability.
        """
        before = self._decision(positive)
        after = replace(before, negative_rate=check_share("negative_rate", negative_rate))
        if not self._gives_log_odds():
            raise InputError(
                "Only probabilities can be corrected for sampling. Fit the SVM with probability=True."
            )
        self._linear().bias.detach().add_(after.shift - before.shift)
        self.decision_ = after
        return self

    def _kept_negatives(self, class_totals: np.ndarray) -> float:
        """The share of the population's negative rows that its training rows, of these totals, hold."""
        if not (decision := self.decision_) or decision.negative_rate == 1:
            return 1.0
        # Class weights thin the negative rows too, unless calibration has undone that.
        factors = class_factors(None if self.calibration_ else self.class_weight, self.classes_, class_totals)
        return min(decision.negative_rate * factors[decision.positive] / factors[1 - decision.positive], 1.0)
