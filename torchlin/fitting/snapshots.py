"""A model, and its checkpoint, from the weights of a solver that is still running."""

from copy import copy
from functools import cached_property

from torch import Tensor

from torchlin.fitting.assembly import module_at, profile_of
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features
from torchlin.fitting.settings import FitSettings
from torchlin.model import checkpoints
from torchlin.model.fitted import Model


class Snapshots:
    """Every rank must make one. Any rank may then use its own alone."""

    def __init__(self, settings: FitSettings, encoded: Encoded, features: Features) -> None:
        self._settings, self._features = settings, features
        self._totals = checkpoints.Totals(encoded.n_rows, encoded.weights.totals_so_far.tolist())
        self._inputs = model = Model()
        model.encoder_, model.classes_ = encoded.encoder, encoded.weights.classes
        model.metadata_, model.decision_ = dict(settings.metadata), settings.decision
        model.profile_ = None if settings.incremental else profile_of(encoded)
        model.device, model.backend, model.backend_ = "cpu", "torch", "torch"
        model._logistic = settings.loss == "logistic"

    def model(self, w: Tensor) -> Model:
        model = copy(self._inputs)
        model.module_ = module_at(self._features, w)
        model._linear().bias.detach().add_(model.decision_.shift if model.decision_ else 0)
        return model

    @cached_property
    def _packed(self) -> dict[str, object]:
        return checkpoints.pack(self._inputs)

    def checkpoint(self, w: Tensor, epochs: int) -> dict[str, object]:
        """The entries that make a Lightning checkpoint one of a `ClassifierModule`."""
        module = module_at(self._features, w)
        arguments = checkpoints.module_arguments(self._settings.parameters(), module)
        return {
            "state_dict": module.state_dict(prefix="model."),
            "hyper_parameters": arguments,
            "hparams_name": None,
            checkpoints.KEY: {
                "inputs": self._packed,
                "totals": self._totals._asdict(),
                "epochs": epochs,
                "solver": True,
            },
        }
