"""What each rank of a `torchrun` job does: several commands, a user's Trainer and a fit from frames."""

import json
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint

import torchlin
from torchlin.cli import main
from torchlin.kernels.wrappers import all_reduced
from torchlin.training.run_log import RunLog


def refusal(fit, *arguments):
    with pytest.raises(torchlin.InputError) as caught:
        fit(*arguments)
    return str(caught.value)


RunLog.finish = lambda *_: None
all_reduced._BLOCK_ROWS = 1000
torch.distributed.init_process_group("gloo")
rank, found = torch.distributed.get_rank(), {}
for flags in json.loads(sys.argv[1]):
    with redirect_stdout(StringIO()) as out:
        assert main(flags.split()) == 0
    found[flags] = out.getvalue()

frame = pd.read_parquet("frame.parquet")
data = torchlin.TableDataModule(
    frame[:1025],
    frame.a[:1025] > 0,
    validation=(frame[:257], frame.a[:257] > 0.5, frame.a[:257].abs()),
    columns=["a", "shop"],
    batch_size=128,
)
module = torchlin.ClassifierModule.for_data(data, optimizer=lambda weights: torch.optim.SGD(weights, 0.1))
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet)
trainer.fit(module, data)
metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
found["trainer"] = [module.model.stacked().tolist(), metrics]

with torchlin.together():
    local = frame[:3000] if rank == 0 else frame[3000:]
    model = torchlin.LogisticRegression(columns=["a", "b", "shop", "late"], tol=1e-6).fit(local, local.label)
    unseeded = torchlin.RBFSVM(columns=["a", "b"], n_components=20, random_state=None).fit(local, local.label)
    found["unseeded"] = unseeded.decision_function(frame[:3]).tolist()
    early = torchlin.LogisticRegression(columns=["a", "shop"], early_stopping=True).fit(local, local.label)
    found["early"] = early.columns_[0].scalings()[0].shift
    best = ModelCheckpoint("best", monitor="train/loss")
    stop = LambdaCallback(
        on_train_epoch_end=lambda run, _: setattr(run, "should_stop", rank == run.current_epoch == 1)
    )
    stopped = torchlin.LinearSVM(columns=["a"], solver="sgd").fit(local, local.label, callbacks=[best, stop])
    found["stopped"] = [stopped.n_iter_, stopped.stopped_early_, best.best_model_path]
    plain = torchlin.LogisticRegression(columns=["a", "shop"], tol=1e-6)
    found["weighed"] = plain.fit("weighed.csv", "label", "w").objective_
    updated = torchlin.LogisticRegression(columns=["a", "b", "shop", "late"], tol=1e-6)
    for chunk in (frame[:2000], frame[2000:]):  # The class `rare` comes late, and to the second rank only.
        share = chunk[:300] if rank == 0 else chunk[300:]
        updated.partial_fit(share, share.label, frame.label.unique())
    found["updated"] = updated.predict_proba(frame[::100]).tolist()
    shops = pd.read_parquet("shops.parquet")
    share = shops[:700] if rank == 0 else shops[700:]
    chosen = torchlin.LogisticRegression("auto", bins="auto", crosses=1).fit(share, "y", groups="customer")
    found["auto"] = [chosen.C_, [repr(column) for column in chosen.columns_], chosen.objective_]
    found["few"] = refusal(plain.fit, "one.csv", "label", "w")
    found["search"] = refusal(torchlin.SearchCV(plain, {"C": [0.1, 1]}).fit, local, local.label)
found["frames"] = [model.objective_, model.predict_proba(frame[::100]).tolist()]
Path(f"rank{rank}.json").write_text(json.dumps(found))
