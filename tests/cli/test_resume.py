import errno
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import python
from torch.utils._pytree import tree_leaves

import torchlin
from torchlin.training import driver, resuming

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def same(first, second):
    assert torch.equal(first._linear().stacked(), second._linear().stacked())
    assert (first.objective_, first.n_iter_, first.stop_reason_) == (
        second.objective_,
        second.n_iter_,
        second.stop_reason_,
    )


def interrupt(monkeypatch, step, number=signal.SIGINT):
    """Send the signal during that step, counted over all epochs."""
    steps, original = iter(range(10**9)), driver.SolverModule.training_step

    def training_step(self, *arguments):
        if next(steps) == step:
            signal.raise_signal(number)
        original(self, *arguments)

    monkeypatch.setattr(driver.SolverModule, "training_step", training_step)


@pytest.fixture(autouse=True)
def _ctrl_c_raises(monkeypatch):
    """A test run in the background of a shell ignores SIGINT. Figures would take most of the time."""
    monkeypatch.setattr("torchlin.training.run_log.RunLog.finish", lambda *_: None)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
def test_a_run_that_is_killed_ten_times_resumes_bit_for_bit(sales):
    sales.to_csv("rows.csv", index=False)
    killer = Path(__file__).with_name("killer.py")
    settings = "--data rows.csv --target label --model svm --loss hinge --batch-size 400 --backend numba"
    whole = python(killer, 0, *settings.split(), "--log-dir", "whole")
    assert whole.status == 0, whole.err
    # The first kill comes before any checkpoint, and the others are spread over the run.
    calls = int(whole.out.split()[-1])
    kills = [0, 1, *sorted(np.random.default_rng(0).choice(range(2, calls), 9, replace=False))]
    flags = [*settings.split(), "--log-dir", "killed"]
    for lifetime in np.diff(kills):
        killed = python(killer, lifetime, *flags)
        assert killed.status == -signal.SIGKILL, killed.err
        flags = ["--resume", "killed/version_0"]
    assert python(killer, 0, *flags).status == 0
    same(*(torchlin.load(f"{name}/version_0/model.safetensors") for name in ("killed", "whole")))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "settings", "step"),
    [
        *[("LogisticRegression", {"batch_size": 500, "tol": 1e-6}, step) for step in (0, 2, 5)],
        ("LogisticRegression", {"l1_ratio": 0.5, "memory_limit": 1}, 2),
        ("LogisticRegression", {"C": "auto", "bins": "auto", "crosses": "pairs", "columns": ["a", "b"]}, 0),
        ("LinearSVM", {"loss": "hinge", "probability": True, "C": 20}, 5),
        ("LinearSVM", {"solver": "adagrad", "max_epochs": 12, "early_stopping": True, "patience": 8}, 5),
        ("LinearSVM", {"solver": "pegasos", "max_epochs": 8, "project": True}, 2),
        ("RBFSVM", {"n_components": 50, "tol": 1e-6, "batch_size": 1000}, 5),
    ],
)
def test_an_interrupted_fit_resumes_exactly(table, monkeypatch, kind, settings, step):
    frame, y = table(4000, 3)
    model = getattr(torchlin, kind)(backend="numba", **settings)
    held = {"validation": (frame[:500], y[:500])} if "probability" in settings else {}
    whole = torchlin.load(model.fit(frame, y, **held).save("m") or "m")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, step)
        model.set_params(log_dir="logs").fit(frame, y, **held)
    assert torch.load("logs/version_0/resume.pt")["ranks"]
    same(model.fit(frame, y, **held, resume="logs/version_0"), whole)
    assert [run.name for run in Path("logs").iterdir()] == ["version_0"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_resume_refuses_any_change(train, run, customers, monkeypatch, number, status):
    whole = train("--json --out whole --cross plan,member").report
    with monkeypatch.context() as patch:
        interrupt(patch, 0, number)
        stopped = train("--out m --cross plan,member")
    assert stopped.status == status
    assert "--resume lightning_logs/version_1" in stopped.err
    assert not Path("m").exists()

    resume = "train --resume lightning_logs/version_1"
    assert "changed since: C" in run(f"{resume} --C 2").refusal
    assert "the data" in run(f"{resume} --validation 0.3").refusal
    for changed in (
        customers.assign(age=customers.age.mask(customers.index == 7, 33.3)),
        customers.replace("plus", "extra"),
    ):
        changed.to_csv("rows.csv", index=False)
        assert "the data" in run(resume).refusal
    customers.to_csv("rows.csv", index=False)
    for _ in range(2):  # A finished run can be resumed too.
        assert run(f"{resume} --json").report["metrics"] == whole["metrics"]
        same(torchlin.load("m"), torchlin.load("whole"))

    Path("lightning_logs/version_1/resume.pt").write_bytes(b"junk")
    assert "damaged" in run(resume).refusal
    torch.save({"identity": Path()}, "lightning_logs/version_1/resume.pt")  # Only full unpickling reads this.
    message = run(resume).refusal
    assert "not written by torchlin" in message and "weights_only" not in message
    Path("lightning_logs/version_1/resume.pt").unlink()
    assert "finished model" in run(f"{resume} --C 2").refusal
    assert "no config.yaml" in run("train --resume .").refusal


def test_a_full_disk_damages_nothing(train):
    """The system refuses to let a file grow, as it does on a full disk."""
    assert train("--out m").status == 0
    Path("out.csv").write_text("old")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    script = """if True:
        import resource, signal, sys
        from torchlin.cli import main
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
        train = "train --data rows.csv --target label --out m --C 9"
        commands = [train, train + " --memory-limit 1", "predict m --data rows.csv --out out.csv"]
        print([main(command.split()) for command in commands])
    """
    result = python("-c", script)
    assert result.report == [2, 2, 2]
    assert result.err.count("File too large") >= 3
    assert all(path.read_bytes() == content for path, content in before.items())
    assert not list(Path().rglob(".*"))


def test_a_checkpoint_that_cannot_be_written_leaves_the_last(table, monkeypatch):
    frame, y = table(4000, 3)
    model, save, calls = torchlin.LogisticRegression(log_dir="logs"), torch.save, iter(range(10**9))

    def full(state, file):
        if next(calls) >= 3:
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(state, file)

    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space") as said:
        patch.setattr(resuming, "_SECONDS", 0)
        patch.setattr(resuming, "_PATIENCE", 0)
        patch.setattr(torch, "save", full)
        model.fit(frame, y)
    assert len(said) == 1 and torch.load("logs/version_0/resume.pt")["ranks"]
    model.fit(frame, y, resume="logs/version_0")
    np.testing.assert_array_equal(model.coef_, torchlin.LogisticRegression().fit(frame, y).coef_)


@pytest.mark.triton
def test_a_checkpoint_from_a_gpu_holds_only_host_tensors(table, monkeypatch, gpu):
    frame, y = table(1000)
    settings = {"device": "cuda", "backend": "torch", "batch_size": 250, "early_stopping": True, "tol": 1e-6}
    whole = torchlin.LogisticRegression(**settings).fit(frame, y)
    model, saved, save = torchlin.LogisticRegression(**settings, log_dir="logs"), [], torch.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, 5)
        patch.setattr(torch, "save", lambda state, file: saved.append(state) or save(state, file))
        model.fit(frame, y)
    tensors = [leaf for leaf in tree_leaves(saved) if isinstance(leaf, torch.Tensor)]
    assert tensors and not any(tensor.is_cuda for tensor in tensors)
    model.fit(frame, y, resume="logs/version_0")
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-4)
    assert model.n_iter_ == whole.n_iter_
