"""Turns a trained run's best weights into its model, scores and speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from braidseg.data.dataset import Dataset
from braidseg.errors import first_line, say
from braidseg.evaluation.evaluate import predictor, score_split
from braidseg.evaluation.record import record
from braidseg.export.saving import save_model
from braidseg.files import write_json
from braidseg.inference import benchmark
from braidseg.inference.hardware import release_freed_memory
from braidseg.inference.loading import load_reference
from braidseg.models.weights import load_network, save_weights
from braidseg.run_folder import RunFolder
from braidseg.runs.config import Job
from braidseg.runs.progress import Progress
from braidseg.spec import ModelSpec
from braidseg.targets import is_importable, targets_in

BENCHMARK_SECONDS = 1
EARLY_ENDS = {"max_time": "trainer.max_time", "callback": "A callback"}


def finish(run: RunFolder, job: Job, dataset: Dataset, progress: Progress, spec: ModelSpec) -> None:
    save_weights(progress.best_weights, replace(spec, name=job.name), run.weights)
    progress.write_history(run)

    release_freed_memory()
    segmenter = load_reference(run.path, trust_code=True)
    evaluation = score_split(predictor(segmenter, dataset), dataset, "val")
    record(run, evaluation, segmenter, dataset, "val")
    run.update(
        state="finished",
        step=progress.step,
        best_step=progress.best_step,
        stopped_by=progress.stopped_by,
        training_seconds=progress.seconds,
    )
    speed = ""
    with _optionally("timed"):
        contender = benchmark.from_path(run.path, None, None, trust_code=True)
        (timing,) = benchmark.time_side_by_side([contender], BENCHMARK_SECONDS, burst=1)
        write_json(run.benchmark_file, timing | {"model": run.name})
        speed = "; {fps:.0f} FPS at {size} ({backend}, {precision})".format(**timing)
    if not all(map(is_importable, targets_in(job.model))):  # no other process can open its weights
        with _optionally("exported"):
            save_model(*load_network(run.weights, trust_code=True), run.path / "model.onnx")

    if progress.stopped_by in EARLY_ENDS:
        say(f"  {EARLY_ENDS[progress.stopped_by]} stopped it at step {progress.step}.")
    elif (target := job.recipe.target_miou) is not None:
        reached = progress.stopped_by == "target_miou"
        outcome = "was reached" if reached else "was not reached: the steps ran out"
        say(f"  The target mIoU of {100 * target:.1f} {outcome} at step {progress.step}.")
    miou = evaluation.metrics["miou"]
    say(f"  val mIoU {100 * miou:.1f} with the weights of step {progress.best_step}{speed}")
    # With few classes, an easy background lifts the mean far above the class that matters.
    scored = {name: iou for name, iou in evaluation.metrics["iou"].items() if iou is not None}
    weakest = min(scored, key=scored.__getitem__)
    say(f"  The weakest class is {weakest}, with IoU {100 * scored[weakest]:.1f}.")


@contextmanager
def _optionally(done: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # runtimes and exporters each raise their own kinds
        say(f"  The run is finished, but could not be {done}: {first_line(error)}")
