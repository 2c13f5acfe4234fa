"""Turns a trained run's checkpoint into its weights, scores and speed."""

from braidseg.data.dataset import Dataset
from braidseg.errors import say
from braidseg.evaluation.evaluate import predictor, score_split
from braidseg.evaluation.model_data import how_it_was_read
from braidseg.evaluation.record import record
from braidseg.files import write_json
from braidseg.inference import benchmark
from braidseg.inference.hardware import release_freed_memory
from braidseg.inference.loading import load_reference
from braidseg.models.build import without_pretraining
from braidseg.models.weights import save_weights
from braidseg.run_folder import RunFolder
from braidseg.runs.checkpoints import write_history
from braidseg.runs.config import Job
from braidseg.spec import ModelSpec
from braidseg.training.module import Progress

BENCHMARK_SECONDS = 1


def finish(
    run: RunFolder, job: Job, dataset: Dataset, progress: Progress, trust_code: bool
) -> None:
    reading = how_it_was_read(dataset, job.data.options)
    spec = ModelSpec(
        job.name, without_pretraining(job.model), dataset.labels, job.input_size, reading
    )
    save_weights(progress.best_weights, spec, run.weights)
    write_history(run, progress)

    release_freed_memory()
    segmenter = load_reference(run.path, trust_code)
    evaluation = score_split(predictor(segmenter, dataset), dataset, "val")
    record(run, evaluation, segmenter, dataset, "val")
    contender = benchmark.from_path(run.path, None, None, trust_code)
    (speed,) = benchmark.time_side_by_side([contender], BENCHMARK_SECONDS)
    write_json(run.benchmark_file, speed | {"model": run.name})
    run.update(
        state="finished",
        step=progress.step,
        best_step=progress.best_step,
        stopped_by=progress.stopped_by,
        training_seconds=progress.seconds,
    )
    if (target := job.recipe.target_miou) is not None:
        reached = progress.stopped_by == "target_miou"
        outcome = "was reached" if reached else "was not reached: the steps ran out"
        say(f"  The target mIoU of {100 * target:.1f} {outcome} at step {progress.step}.")
    say(
        f"  val mIoU {100 * evaluation.metrics['miou']:.1f} with the weights of step "
        f"{progress.best_step}; {speed['fps']:.0f} FPS at {speed['size']} ({speed['backend']}, "
        f"{speed['precision']})"
    )
    # With few classes, an easy background lifts the mean far above the class that matters.
    scored = {name: iou for name, iou in evaluation.metrics["iou"].items() if iou is not None}
    weakest = min(scored, key=scored.__getitem__)
    say(f"  The weakest class is {weakest}, with IoU {100 * scored[weakest]:.1f}.")
