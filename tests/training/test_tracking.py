import json
import signal
import struct

import pandas
import wandb
from support import QUICK, TINY, cli, info, runs_in, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def wandb_records(path):
    """An offline run is a LevelDB log of protocol buffers."""
    data, position, pending = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (room := BLOCK - position % BLOCK) < HEADER:
            position += room
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(pending)
            pending = b""


def test_wandb_gets_one_run_for_each_job(tmp_path, small, monkeypatch):
    words = ["train", "-m", *small, *QUICK, "model._target_=tiny.Faulty", "model.nan_after=98,4,99"]
    words += ["logger=wandb", "logger.offline=true", f"out={tmp_path}/runs"]
    with monkeypatch.context() as patch:
        patch.setenv("SIGNAL_AT_STEP", "2")
        patch.setenv("SIGNAL", str(int(signal.SIGTERM)))
        cli(*words, status=143)
    cli(*words, status=1)

    started, exits, keys = {}, {}, set()
    for run in runs_in(tmp_path / "runs"):
        job = info(run)["settings"]["model.nan_after"]
        for path in run.glob("wandb/offline-run-*/*.wandb"):
            for record in wandb_records(path):
                if record.HasField("run"):
                    started.setdefault(job, []).append(record.run)
                if record.HasField("exit"):
                    exits.setdefault(job, []).append(record.exit.exit_code)
                keys |= {item.key or item.nested_key[0] for item in record.history.item}
    ids = [{entry.run_id for entry in entries} for entries in started.values()]
    assert [len(one) for one in ids] == [1, 1, 1] and len(set.union(*ids)) == 3
    assert len({entry.run_group for entries in started.values() for entry in entries}) == 1
    for job, (first, *_) in started.items():
        config = {item.key: json.loads(item.value_json) for item in first.config.update}
        assert config["model"]["nan_after"] == job
    assert {job: sorted(codes) for job, codes in exits.items()} == {98: [0, 1], 4: [1], 99: [0]}
    assert keys >= {
        "train/loss",
        "lr-Muon/rest_matrices",
        "train/images_per_second",
        "val/iou/class_1",
        "predictions",
        "confusion",
    }


def test_a_deleted_wandb_run_goes_on_in_a_new_one(tmp_path, small, monkeypatch):
    words = [*small, *QUICK, "model._target_=tiny.Faulty", "logger=wandb", "logger.offline=true"]
    with monkeypatch.context() as patch:
        patch.setenv("SIGNAL_AT_STEP", "2")
        patch.setenv("SIGNAL", str(int(signal.SIGTERM)))
        cli("train", *words, f"out={tmp_path}/runs", status=143)
    deleted, init = info(runs_in(tmp_path / "runs")[0])["tracking_id"], wandb.init

    def as_the_server_answers(**options):
        if options["id"] == deleted:
            raise wandb.errors.CommError(f"run {deleted} was previously created and deleted")
        return init(**options)

    monkeypatch.setattr(wandb, "init", as_the_server_answers)
    run = train(tmp_path / "runs", *words)
    assert info(run)["state"] == "finished" and info(run)["tracking_id"] != deleted
    assert list(run.glob(f"wandb/offline-run-*-{info(run)['tracking_id']}"))


def test_tensorboard_gets_the_history_and_pictures(tmp_path, small):
    run = train(tmp_path / "runs", *small, *TINY, "logger=tensorboard")
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    logged = {event.step + 1: round(event.value, 5) for event in events.Scalars("val/miou")}
    assert (
        logged
        == pandas.read_csv(run / "history.csv", index_col="step")["val_miou"].round(5).to_dict()
    )
    assert set(events.Tags()["images"]) >= {"confusion", "truth_and_prediction/0"}
