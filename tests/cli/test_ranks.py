"""Real jobs of two ranks, on this machine's loopback."""

import json
import pickle
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from processes import python, started

import torchlin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
MAIN = Path(torchlin.__file__).with_name("__main__.py")
TRAIN = "train --data rows.csv --target label --verbose 0 --json --device cpu"


@pytest.fixture(autouse=True)
def uneven(sales, monkeypatch):
    """Longer lines give the first rank fewer rows. Only the second has the class `rare`, and two levels."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    frame = sales.assign(
        label=sales.label.mask(sales.index > 3900, "rare"),
        note=np.where(sales.index < 900, "long" * 40, "short"),
    )
    frame = frame.assign(
        key=[f"k{n}" for n in frame.index],
        again=[f"k{n % 2500}" for n in frame.index],
        shuffled=np.random.default_rng(0).permutation(4000),
        sold=np.where(frame.index > 3990, "25/03/2024", np.resize(["01/02/2024", "03/04/2024"], 4000)),
    )
    frame.to_csv("rows.csv", index=False)
    return frame


def torchrun(port, *arguments, fork=True):
    """The arguments of Python that run it. Ranks that it forks are spared their imports."""
    address = ["--master-addr", "127.0.0.1", "--master-port", port]
    return [
        "-m",
        "torch.distributed.run",
        *address,
        *["--run-path", "--start-method=fork"] * fork,
        *arguments,
    ]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def agree(ranks, alone, gap):
    assert "2 ranks" in ranks["backend"]
    assert ranks["converged"]
    for key in ("features", "split_rows", "classes", "unseen"):
        assert ranks[key] == alone[key]
    assert ranks["objective"] == pytest.approx(alone["objective"], rel=gap)
    for split, metrics in alone["metrics"].items():
        assert ranks["metrics"][split] == pytest.approx(metrics, abs=gap**0.5)


def shops(rows=3000):
    """`shop` is a code, and `age` interacts with `plan`."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.integers(600, size=rows), "age": rng.normal(size=rows)})
    X = X.assign(plan=rng.choice(["basic", "pro"], rows), customer=rng.integers(2000, size=rows))
    scores = rng.normal(0, 2, 600)[X.shop] + 3 * ((X.age > 0) == (X.plan == "pro")) - 1.5
    return X.assign(y=scores > rng.logistic(size=rows))


@pytest.mark.filterwarnings("ignore:::lightning")
def test_two_ranks_match_one_process(run, uneven, port):
    shops().to_parquet("shops.parquet")
    frame = uneven.dropna(subset="label")
    uneven.assign(label=uneven.label.replace("rare", "yes")).to_csv("two.csv", index=False)
    frame.to_parquet("frame.parquet")
    frame[::-1].assign(w=frame.w * (frame.index > 3000)).to_csv("weighed.csv", index=False)
    frame.assign(w=1 * (frame.index == frame.index[0])).to_csv("one.csv", index=False)
    assert run(f"{TRAIN} --out earlier --features a,b,late").status == 0
    uneven.sort_values("day").to_csv("sorted.csv", index=False)  # The last rank has all the latest rows.
    uneven[::-1].assign(label=uneven.label.mask(uneven.index < 3000)).to_csv("half.csv", index=False)
    two, by_time, half = (TRAIN.replace("rows", name) for name in ("two", "sorted", "half"))
    few = "--features a,b,shop"
    gaps = {
        f"{TRAIN} --tol 1e-6 --test rows.csv --date sold": 1e-5,
        f"{TRAIN} --tol 1e-6 --memory-limit 1kB --weight w --class-weight balanced --group shop": 1e-5,
        f"{TRAIN} --tol 1e-6 --model svm --bins auto --cross late,a --multi tags=| {few},late,tags": 1e-5,
        f"{by_time} --tol 1e-6 --model svm --probability --time day --report r.html {few}": 1e-5,
        f"{two} --tol 1e-6 {few} --threshold f1": 1e-5,
        f"{two} --tol 1e-4 --model svm --loss hinge --l1-ratio 0.5 --batch-size 250 {few}": 2e-4,
        f"{half} --tol 1e-6 {few} --bins auto --memory-limit 1kB": 1e-5,
        f"{TRAIN} --tol 1e-6 --init-from earlier": 1e-5,
    }
    kernel = f"{TRAIN} --model rbf-svm --n-components 200 --features a,b,c,shop"
    script = Path(__file__).with_name("ranks.py")
    result = python(*torchrun(port, "--nproc-per-node", 2, script, json.dumps([*gaps, kernel])))
    assert result.status == 0, result.err
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert len(list(Path("lightning_logs").iterdir())) == len(gaps) + 2
    for flags, gap in gaps.items():
        assert second[flags] == ""
        agree(json.loads(first[flags]), run(flags).report, gap)
    # Its landmarks are drawn from other rows.
    assert json.loads(first[kernel])["objective"] == pytest.approx(run(kernel).report["objective"], rel=0.03)

    model = torchlin.LogisticRegression(columns=["a", "b", "shop", "late"], tol=1e-6).fit(frame, frame.label)
    assert first["frames"] == second["frames"]
    assert first["frames"][0] == pytest.approx(model.objective_, rel=1e-5)
    np.testing.assert_allclose(first["frames"][1], model.predict_proba(frame[::100]), atol=3e-3)

    updated = torchlin.LogisticRegression(**model.get_params())
    for chunk in (frame[:2000], frame[2000:]):
        updated.partial_fit(chunk, chunk.label, model.classes_)
    assert first["updated"] == second["updated"]
    np.testing.assert_allclose(first["updated"], updated.predict_proba(frame[::100]), atol=3e-3)

    assert first["stopped"] == second["stopped"] == [2, True, first["stopped"][2]]
    assert [str(path.resolve()) for path in Path("best").iterdir()] == first["stopped"][2:]
    assert first["unseeded"] == second["unseeded"]
    early = torchlin.LogisticRegression(columns=["a", "shop"], early_stopping=True).fit(frame, frame.label)
    assert first["early"] == pytest.approx(early.columns_[0].scalings()[0].shift, rel=1e-9)  # The same rows.
    weighed = torchlin.LogisticRegression(columns=["a", "shop"], tol=1e-6).fit("weighed.csv", "label", "w")
    assert first["weighed"] == pytest.approx(weighed.objective_, rel=1e-5)
    auto = torchlin.LogisticRegression("auto", bins="auto", crosses=1).fit(shops(), "y", groups="customer")
    C, columns, objective = first["auto"]
    assert first["auto"] == second["auto"]
    assert (C, objective) == pytest.approx((auto.C_, auto.objective_), rel=0.05)
    assert "Code('shop')" in columns and "'age'" in columns[-1] and "'plan'" in columns[-1]
    assert "outside `together`" in first["search"]
    assert "1 labelled row(s) are too few for 2 ranks" in first["few"]

    # The last batch has one row, so one rank gets none of it.
    data = torchlin.TableDataModule(
        frame[:1025],
        frame.a[:1025] > 0,
        validation=(frame[:257], frame.a[:257] > 0.5, frame.a[:257].abs()),
        columns=["a", "shop"],
        batch_size=128,
    )
    module = torchlin.ClassifierModule.for_data(data, optimizer=lambda weights: torch.optim.SGD(weights, 0.1))
    trainer = lightning.Trainer(
        accelerator="cpu", devices=1, max_epochs=2, logger=False, enable_progress_bar=False
    )
    trainer.fit(module, data)
    assert first["trainer"] == second["trainer"]
    np.testing.assert_allclose(first["trainer"][0], module.model.stacked(), atol=1e-6)
    for name in (
        "validation/roc_auc",
        "validation/loss",
        "validation/accuracy",
        "train/objective",
        "train/loss",
    ):
        assert first["trainer"][1][name] == pytest.approx(float(trainer.callback_metrics[name]), abs=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_ranks_that_round_differently_give_one_model(table, monkeypatch):
    frame, y = table(30_000, 3, seed=5)
    frame = frame.assign(three=y, two=y == 0, w=np.random.default_rng(5).uniform(0.5, 2, len(y)))
    frame["user"] = [f"u{n}" for n in np.random.default_rng(5).zipf(1.2, len(y))]
    shared = {"columns": ["a", "b", "c", "shop", "colour"], "device": "cpu", "tol": 1e-4}
    hinge = {"loss": "hinge", "tol": 1e-3}
    cases = {
        "logistic": ("LogisticRegression", {"class_weight": "balanced", "bins": 8}, "two", 30_000),
        "softmax": ("LogisticRegression", {}, "three", 30_000),
        "crosses": ("LogisticRegression", {"crosses": "pairs", "columns": ["a", "shop"]}, "two", 1000),
        "squared hinge": ("LinearSVM", {}, "two", 30_000),
        "hinge": ("LinearSVM", hinge, "two", 30_000),
        "L1": ("LogisticRegression", {"l1_ratio": 1, "C": 0.01}, "three", 30_000),
        "L1 hinge": ("LinearSVM", {**hinge, "l1_ratio": 0.5, "C": 0.01}, "two", 6000),
        "exact kernel": ("RBFSVM", {"tol": 1e-3}, "two", 300),
        "every row a landmark": ("RBFSVM", {"feature_map": "nystroem", "tol": 1e-3}, "two", 300),
        "local kernel": ("RBFSVM", {"feature_map": "local", "tol": 1e-2}, "three", 6000),
        "chosen kernel": ("RBFSVM", {"tol": 1e-2}, "two", 10_000),
        "kernel": ("RBFSVM", {"n_components": 200, "tol": 1e-2}, "two", 3000),
        "adagrad": ("LogisticRegression", {"solver": "adagrad", "batch_size": 500}, "two", 6000),
        "rare levels": (
            "LogisticRegression",
            {"columns": ["a", "user"], "C": 0.1, "batch_size": 1000},
            "two",
            18_000,
        ),
        "early": ("LogisticRegression", {"early_stopping": True}, "two", 6000),
    }
    cases = {name: (kind, shared | settings, *rest) for name, (kind, settings, *rest) in cases.items()}
    Path("job.pickle").write_bytes(pickle.dumps((frame, cases)))
    with ExitStack() as stack:
        ranks = []
        for rank, unlike in enumerate([{"ATEN_CPU_CAPABILITY": "default"}, {"OMP_NUM_THREADS": "2"}]):
            both = {
                "RANK": str(rank),
                "WORLD_SIZE": "2",
                "NUMBA_NUM_THREADS": "2",
                "OMP_WAIT_POLICY": "passive",
            }
            program = Path(__file__).with_name("unlike_ranks.py")
            ranks.append(stack.enter_context(started(program, cold=True, env=both | unlike)))
        results = [rank.result() for rank in ranks]
    assert [result.status for result in results] == [0, 0], "\n".join(result.err for result in results)
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert (first["setting"], second["setting"][0]) == ([1, "DEFAULT"], 2)
    assert (first["maps drawn"], second["maps drawn"]) == (2, 0)
    assert first["unlogged"] and second["unlogged"]
    assert "sample_weight" in first["refusal"] == second["refusal"]
    assert first["transports"] == second["transports"] == [["gloo", "nccl"], ["gloo"], ["gloo"]]
    for name, (kind, settings, label, rows) in cases.items():
        models = [pickle.loads(Path(f"{name}.{rank}").read_bytes()) for rank in (0, 1)]
        np.testing.assert_array_equal(*(model.decision_function(frame[:500]) for model in models), name)
        assert torch.equal(*(model._linear().stacked() for model in models)), name
        alone = getattr(torchlin, kind)(**settings).fit(frame[:rows], frame[label][:rows], frame.w[:rows])
        # Batches hold other rows, and neither Adagrad nor early stopping promises a gap.
        gap = 1e-2 if name in ("adagrad", "early") else settings["tol"]
        assert models[0].objective_ == pytest.approx(alone.objective_, rel=gap), name
        assert models[0].converged_ or name in ("adagrad", "early"), name


def test_each_block_connects_anew_and_frees_its_group(port):
    """A group that lives on has threads, and these abort about one rank in fifty as Python exits."""
    result = python(*torchrun(port, "--nproc-per-node", 2, Path(__file__).with_name("blocks.py"), fork=False))
    assert result.status == 0, result.err
    for rank in (0, 1):
        found = json.loads(Path(f"rank{rank}.json").read_text())
        assert found == [{"gathered": [block, block], "freed": True} for block in range(6)]


@pytest.mark.slow
def test_two_nodes(run, port):
    flags = f"{TRAIN} --tol 1e-6 --out m".split()
    nodes = (torchrun(port, "--nnodes", 2, "--node-rank", node, MAIN, *flags) for node in (0, 1))
    with started(*next(nodes)) as first, started(*next(nodes)) as second:
        other = second.result(300)
        assert (other.status, other.out) == (0, ""), other.err  # The first would wait five minutes for it.
        report = first.result(60).report
    assert torchlin.load("m").objective_ == report["objective"]
    agree(report, run(" ".join(flags)).report, 1e-5)


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_and_a_restart_resumes_it(run, port):
    flags = (
        f"{TRAIN} --solver sgd --tol 0 --max-epochs 3 --batch-size 160 --backend torch --features a,b".split()
    )
    whole = python("-m", "torchlin", *flags, "--devices", "2", "--log-dir", "whole").report
    job, saved = torchrun(port, "--nproc-per-node", 2), Path("lightning_logs/version_0/resume.pt")
    assert python(*job, Path(__file__).with_name("dying_rank.py"), *flags).status
    assert torch.load(saved)["ranks"]
    assert not saved.with_name("model.safetensors").exists()
    assert "own number of ranks, 2" in run("train --resume", saved.parent).refusal
    resumed = python(*job, MAIN, "train", "--resume", saved.parent, "--json").report
    assert (resumed["objective"], resumed["metrics"]) == (whole["objective"], whole["metrics"])


def test_a_fault_in_one_share_ends_the_job_with_its_message_and_no_port_is_open(uneven, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")
    uneven.assign(a=uneven.a.mask(uneven.index == 3800, np.inf)).to_csv("rows.csv", index=False)
    listening = set()
    with started("-m", "torchlin", *TRAIN.split(), "--devices", "2") as process:
        while process.is_alive():
            with suppress(psutil.Error):
                for member in (launcher := psutil.Process(process.pid), *launcher.children()):
                    listening |= {one.laddr.ip for one in member.net_connections() if one.status == "LISTEN"}
            time.sleep(0.05)
        message = process.result().refusal
    assert "line 3802, column 'a'" in message
    assert "Traceback" not in message and message.count("Error") == 1
    assert listening == {"127.0.0.1"}
