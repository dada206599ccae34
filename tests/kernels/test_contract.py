"""One contract for every back end. The answers come from the one-hot matrix and autograd, in float64."""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import pytest
import torch
from combinations import each_pair
from torch.nn import functional as F

from torchlin.batch import Batch, Ragged
from torchlin.kernels import BACKENDS, Rule, Scaled, Smoothing, SparseBackend, Streamed, Sums
from torchlin.kernels.wrappers import streamed
from torchlin.kernels.wrappers.float64 import in_float64
from torchlin.objective.losses import LOSSES, loss_named

LEVELS = 23
# Rows, numbers, categorical columns, ragged, outputs, weighted.
SHAPES = [
    (1, 1, 1, False, 1, False),
    (301, 0, 3, False, 1, True),
    (301, 37, 0, False, 1, False),
    (77, 0, 0, True, 1, True),
    (530, 16, 2, True, 3, True),
    (45, 0, 1, False, 7, False),
    (131, 9, 0, False, 35, True),
    (40_003, 5, 4, True, 1, True),
    (20_001, 5, 4, False, 4, False),
    (70, 1100, 0, False, 1, False),
    (70, 150, 1, False, 3, False),
    (2501, 101, 0, False, 4, True),
    (33, 2, 1, False, 130, False),
    (9001, 35, 2, True, 35, True),
]


class Moved:
    """A back end on a GPU, called with the host's tensors. What it writes to them comes back."""

    def __init__(self, backend, gpu):
        self.backend, self.gpu = backend, gpu

    def __getattr__(self, name):
        return partial(self.call, getattr(self.backend, name))

    def call(self, method, *arguments, **options):
        sent = {}

        def send(value):
            if isinstance(value, torch.Tensor):
                return sent.setdefault(value, value.to(self.gpu))
            if isinstance(value, Smoothing):
                return Smoothing(*map(send, value))
            return value.to(self.gpu) if isinstance(value, Batch) else value

        result = method(*map(send, arguments), **{key: send(value) for key, value in options.items()})
        for here, there in sent.items():
            here.copy_(there)
        if isinstance(result, tuple):
            return result[0].cpu(), Sums(*(part.cpu() for part in result[1]))
        return result.cpu()


ON_GPU = [pytest.param(name, marks=pytest.mark.triton) for name in ("triton", "torch on a GPU", "streamed")]


@pytest.fixture(params=["numba", "torch", *ON_GPU])
def backend(request, case, monkeypatch):
    if request.param == "numba":  # Parallel test workers have one thread each.
        request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
        torch.set_num_threads(2)
    if request.param in ("numba", "torch"):
        return BACKENDS[request.param]()
    gpu = request.getfixturevalue("gpu")
    if request.param == "streamed":
        monkeypatch.setattr(streamed, "BLOCK_CELLS", case[0].cells // 2 + len(case[0]) * case[2].shape[1])
        return Streamed(BACKENDS["torch"](), gpu)
    return Moved(BACKENDS[request.param.split()[0]](), gpu)


@pytest.fixture(params=SHAPES, ids=str)
def case(request):
    batch, matrix, w, generator = drawn(*request.param)
    torch.set_rng_state(generator)
    return batch, matrix, w.clone()


@cache
def drawn(rows, width, columns, ragged, outputs, weighted):
    torch.manual_seed(rows)
    # Each column has its own five codes, and code 0 is the unknown level.
    codes = torch.randint(0, 5, (rows, columns))
    codes = torch.where(codes > 0, codes + 4 * torch.arange(columns), 0)
    table = F.one_hot(codes, LEVELS).sum(1).double()
    part = None
    if ragged:
        sparse = torch.randn(rows, 6) * (torch.rand(rows, 6) < 0.4)
        table[:, -6:] = sparse
        owners, places = sparse.nonzero().T
        offsets = F.pad((sparse != 0).sum(1).cumsum(0), (1, 0))
        part = Ragged(offsets, (places + LEVELS - 6).int(), sparse[owners, places])
    table[:, 0] = 0
    targets = torch.randint(0, max(outputs, 2), (rows,), dtype=torch.int32)
    batch = Batch(
        torch.randn(rows, width), codes.int(), part, targets, torch.rand(rows) if weighted else None
    )
    matrix = torch.cat([batch.numbers, torch.ones(rows, 1), table], dim=1).double()
    w = torch.randn(matrix.shape[1], outputs) / 3
    w[width + 1] = 0
    return batch, matrix, w, torch.get_rng_state()


def weights_of(batch):
    return torch.ones(len(batch)).double() if batch.weights is None else batch.weights.double()


def signs_of(batch, outputs):
    return F.one_hot(batch.targets.long(), max(outputs, 2))[:, -outputs:].double() * 2 - 1


def total_loss(name, scores, batch):
    margins = scores * signs_of(batch, scores.shape[1])
    if name == "logistic" and scores.shape[1] > 1:
        rows = F.cross_entropy(scores, batch.targets.long(), reduction="none")
    elif name == "logistic":
        rows = -F.logsigmoid(margins).sum(1)
    else:
        rows = (F.relu(1 - margins) ** (2 if name == "squared_hinge" else 1)).sum(1)
    return rows @ weights_of(batch)


def assert_close(actual, expected):
    scale = float(expected.abs().max())
    torch.testing.assert_close(actual.double(), expected.double(), rtol=1e-4, atol=3e-5 * scale + 1e-12)


@pytest.mark.parametrize("dense_work", [0, 1e9])
@pytest.mark.parametrize("shape", SHAPES[:6], ids=str)
def test_the_products_of_small_tables(monkeypatch, shape, dense_work):
    monkeypatch.setattr("torchlin.kernels.sparse._DENSE_WORK", dense_work)
    batch, matrix, w, _ = drawn(*shape)
    backend, batch, w = SparseBackend(), batch.to("cpu", torch.float64), w.double()
    weights, subset = weights_of(batch), torch.tensor([*range(0, len(w), 2)])
    for rows in (slice(None), slice(0, 9), slice(None)):  # It must notice that the rows are others.
        assert_close(backend.scores(batch[rows], w), matrix[rows] @ w)
    assert_close(backend.transposed(batch, matrix @ w, w * 0), matrix.T * weights @ matrix @ w)
    assert_close(backend.column_squares(batch, len(w), w.dtype)[:, 0], weights @ matrix.square())
    expected = matrix[:, subset].T * weights @ matrix[:, subset]
    assert_close(backend.gram(batch, weights, subset, len(w)), expected)


@pytest.mark.parametrize("name", ["numba", "torch"])
def test_moments_and_rows_of_no_output(name, case):
    (batch, matrix, w), backend, loss = case, BACKENDS[name](), LOSSES["squared_hinge"]
    gradient, sums = backend.gradient(
        batch, w, loss, out=(derivatives := torch.empty(len(batch), w.shape[1]))
    )
    curvatures = 2 * (derivatives != 0) * weights_of(batch)[:, None]
    first, second = backend.hessian_moments(batch, len(w), loss, 1.0, derivatives)
    assert_close(first, matrix.T @ curvatures)
    assert_close(second, matrix.T.square() @ curvatures)
    if w.shape[1] > 2:
        of_two, their_sums = backend.gradient(batch, w[:, :2].contiguous(), loss)
        assert_close(of_two, gradient[:, :2])
        assert_close(their_sums.loss, sums.loss[:2])


@pytest.mark.parametrize("shape", SHAPES[1:5], ids=str)
def test_scaled_moments_in_float64(shape):
    batch, matrix, w, _ = drawn(*shape)
    shifts, loss = torch.linspace(1, 3, width := shape[1], dtype=torch.float64), LOSSES["squared_hinge"]
    backend = in_float64(Scaled(BACKENDS["torch"](), shifts[:, None], 1 / shifts[:, None]), w.device)
    matrix = torch.cat([matrix[:, :width] / shifts - 1, matrix[:, width:]], 1)
    derivatives = (matrix @ w.double()).clamp(min=0)
    curvatures = 2 * (derivatives != 0) * weights_of(batch)[:, None]
    first, second = backend.hessian_moments(batch, len(w), loss, 1.0, derivatives)
    assert_close(first, matrix.T @ curvatures)
    assert_close(second, matrix.T.square() @ curvatures)


def test_no_rows_have_no_loss_in_float64():
    """The dual method takes only the rows near the margin."""
    batch, _, w, _ = drawn(*SHAPES[4])
    assert not in_float64(BACKENDS["torch"](), w.device).losses(batch[:0], w.double(), LOSSES["hinge"]).any()


def test_scores(backend, case):
    batch, matrix, w = case
    assert_close(backend.scores(batch, w), matrix @ w.double())


@each_pair({"name": LOSSES, "size": [0, 1, 100], "case": SHAPES}, indirect=["case"], ids=str)
def test_loss_and_gradient(backend, case, name, size):
    batch, matrix, w = case
    w = w * size
    point = w.double().requires_grad_()
    expected = total_loss(name, matrix @ point, batch)
    gradient, sums = backend.gradient(batch, w, loss_named(name, w.shape[1]))
    assert_close(sums.loss.sum(), expected.detach())
    assert_close(gradient, torch.autograd.grad(expected, point)[0])


def test_the_products_alone(backend, case):
    batch, matrix, w = case
    values, loss = torch.randn(len(batch), w.shape[1]), loss_named("logistic", w.shape[1])
    assert_close(backend.transposed(batch, values, w * 0), matrix.T @ (values * weights_of(batch)[:, None]))
    assert_close(backend.losses(batch, w, loss).sum(), total_loss("logistic", matrix @ w.double(), batch))


@pytest.mark.parametrize("name", ["logistic", "squared_hinge"])
def test_hessian(backend, case, name):
    batch, matrix, w = case
    loss, v = loss_named(name, w.shape[1]), torch.randn_like(w)
    v[batch.numbers.shape[1] + 1] = 0
    derivatives = torch.empty(len(batch), w.shape[1])
    backend.gradient(batch, w, loss, out=derivatives)

    def times(direction):
        hvp = torch.autograd.functional.hvp
        return hvp(lambda point: total_loss(name, matrix @ point, batch), w.double(), direction.double())[1]

    assert_close(backend.hessian_product(batch, v, loss, 1.0, derivatives), times(v))
    diagonal = backend.hessian_diagonal(batch, len(w), loss, 1.0, derivatives)
    for feature in (0, len(w) - LEVELS + 1, len(w) - 1):
        unit = torch.zeros_like(w)
        unit[feature, -1] = 1
        assert float(diagonal[feature, -1]) == pytest.approx(float(times(unit)[feature, -1]), rel=1e-3)


def test_rounded_hinge_against_a_baseline_that_it_overwrites(backend, case):
    batch, matrix, w = case
    sign, weights = signs_of(batch, w.shape[1]), weights_of(batch)[:, None]
    centers = torch.rand(sign.shape).double()
    stored = (-sign * centers).float()
    margins = sign * (matrix @ w.double())
    duals = (centers + 2 * (1 - margins)).clamp(0, 1)
    smoothing = Smoothing(2.0, stored, 1.5)
    gradient, sums = backend.gradient(batch, w, LOSSES["hinge"], smoothing, baseline=stored, out=stored)
    assert_close(stored, -sign * duals)
    assert_close(gradient, matrix.T @ (weights * sign * (centers - duals)))
    assert_close(sums.loss, (weights * F.relu(1 - 1.5 * margins)).sum(0))
    assert_close(sums.tangent, (weights * duals * (1 - margins)).sum(0))
    assert_close(sums.drift, (weights * (duals - centers) ** 2 / 4).sum(0))
    bend = 2 * weights * ((stored.abs() > 0) & (stored.abs() < 1))
    assert_close(
        backend.hessian_product(batch, w, LOSSES["hinge"], 2.0, stored), matrix.T @ (bend * sign * margins)
    )


@pytest.mark.parametrize("every", [1, 2])
def test_gram(backend, case, every):
    batch, matrix, w = case
    head = torch.arange(len(w))[::every]
    head = head[head != batch.numbers.shape[1] + 1]
    weights = torch.rand(len(batch))
    expected = matrix[:, head].T @ (matrix[:, head] * weights[:, None])
    torch.testing.assert_close(backend.gram(batch, weights, head, len(w)), expected)


# What `steps_of_autograd` gave, which is the same for every back end.
STEPS = {}


def steps_of_autograd(batch, matrix, w, rule, factors, adagrad):
    expected, squares, norms = w.double(), torch.ones_like(w).double(), []
    penalised = factors > 0
    for start in range(0, len(batch), 7):
        rows, point = batch[start : start + 7], expected.clone().requires_grad_()
        mean = total_loss("logistic", matrix[start : start + len(rows)] @ point, rows) / (len(rows) * 0.5)
        gradient = torch.autograd.grad(mean, point)[0]
        norms.append(gradient.norm())
        gradient = gradient * (1.5 / norms[-1]).clamp(max=1) + rule.l2 * expected * factors
        squares += gradient**2
        rate = 0.2 / squares.sqrt() if adagrad else 0.2
        expected = expected - rate * gradient
        expected = expected.sign() * F.relu(expected.abs() - rate * rule.l1 * factors)
        shrunk = expected * (rule.radius / (expected * penalised).norm()).clamp(max=1)
        expected = torch.where(penalised, shrunk, expected)
    return expected, torch.stack(norms)


RULES = [
    {},
    {"l1": 0.02},
    {"radius": 0.7},
    {"radius": 0.7, "l1": 0.02},
    {"l2": 5.0},
    {"uneven": 1},
    {"uneven": 1, "l1": 0.02},
]
# Every rule runs on every kind of column, with one output and with several. Every shape takes a plain step,
# which may skip weights, and one that must visit them all.
EVERY_KIND = [(40_003, 5, 4, True, 1, True), (530, 16, 2, True, 3, True)]
DESCENTS = [
    *product(EVERY_KIND, RULES, [False, True]),
    *[(shape, {}, False) for shape in SHAPES if shape not in EVERY_KIND],
    *[(shape, RULES[-1], True) for shape in SHAPES if shape not in EVERY_KIND],
]


@pytest.mark.parametrize(("case", "changes", "adagrad"), DESCENTS, indirect=["case"], ids=str)
def test_small_steps_equal_those_of_autograd(backend, case, changes, adagrad):
    batch, matrix, w = case
    batch, loss = batch[:30], loss_named("logistic", w.shape[1])
    changes, factors = dict(changes), torch.ones_like(w[:, :1])
    if uneven := changes.pop("uneven", False):
        factors *= torch.arange(len(w))[:, None] % 3
    factors[batch.numbers.shape[1]] = 0
    rule = replace(Rule(7, 0.5, 0.1, 0.0, 1.5, torch.inf), **changes)
    if (key := (id(matrix), rule, uneven, adagrad)) not in STEPS:
        STEPS[key] = steps_of_autograd(batch, matrix, w, rule, factors, adagrad)
    expected, norms = STEPS[key]
    rates = torch.full((len(norms),), 0.2, dtype=torch.float64)
    found = backend.descend(batch, w, loss, rule, rates, factors, torch.ones_like(w) if adagrad else None)
    assert_close(w, expected)
    assert_close(found, norms)
