"""The `braidseg` command. Each subcommand imports what it needs, so that --help is instant."""

import logging
import sys
from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from braidseg.errors import UserError, needing_the_whole_package, say
from braidseg.files import explain_failure

app = typer.Typer(
    help="Train, compare and deploy real-time semantic segmentation networks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[Path, Argument(help="A run folder, its model.safetensors, or an export.")]
Data = Annotated[str, Argument(help="A dataset folder, or toy, camvid or voc.")]
Overrides = Annotated[list[str] | None, Argument(help="data.KEY=VALUE, as for train.")]
Split = Annotated[str, Option(help="train, val, test or all.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Backend = Annotated[str | None, Option(help="torch, onnxruntime or openvino.")]
Size = Annotated[str | None, Option(metavar="HxW", help="The input size, as in 512x1024.")]
Trust = Annotated[bool, Option("--trust-code", help="Allow a network from outside braidseg.")]
MovedData = Annotated[str | None, Option("--data", help="The run's dataset, if it has moved.")]


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    options_metavar="[-m] [OVERRIDE]...",
)
def train(context: typer.Context) -> None:
    """Train a network, or with -m a sweep. Repeat a command to continue it.

    \b
    braidseg train data=custom data.root=FOLDER
    braidseg train model=full data=camvid recipe.steps=1000
    braidseg train -m experiment=ablation seed=0,1,2

    \b
    model=       baseline, plus_aux, plus_aafm, plus_cgm, full, light_aux,
                 literal_aafm, aspp_resnet, smp,
                 braid_n, braid_s, braid_m, braid_l, braid_teacher
    data=        toy, camvid, cityscapes, voc, custom
    recipe=      fast, bisenetv2, multipath, multipath_camvid, aspp
    logger=      none, wandb, tensorboard, [wandb,tensorboard]
    experiment=  ablation, demo, multipath_cityscapes, multipath_camvid,
                 aspp_cityscapes, aspp_voc

    --cfg job shows every key. --config-dir FOLDER adds configs of your own.
    """
    from braidseg.runs.app import train_command

    train_command(context.args)


@app.command()
def resume(run: Path, data: MovedData = None, trust_code: Trust = False) -> None:
    """Continue a run from its last checkpoint."""
    from braidseg.runs.resume import resume

    resume(run, data, trust_code)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    overrides: Overrides = None,
    split: Split = "val",
    save: Annotated[bool, Option("--save", help="Add the scores to the run.")] = False,
    flip: Annotated[bool, Option("--flip", help="Average with the mirrored image.")] = False,
    scales: Annotated[str, Option(help="Average over these scales, as in 0.75,1,1.25.")] = "1",
    robustness: Annotated[
        bool, Option("--robustness", help="Also score under noise, blur, JPEG and low light.")
    ] = False,
    submission: Annotated[
        Path | None, Option(help="Write a Cityscapes .zip or VOC .tgz instead of scoring.")
    ] = None,
    backend: Backend = None,
    as_json: Json = False,
    trust_code: Trust = False,
) -> None:
    """Score a model on a dataset, at the labels' own resolution."""
    from braidseg.cli import printing
    from braidseg.evaluation.commands import Scoring, evaluate_model, parse_scales, submit
    from braidseg.runs.overrides import data_overrides

    scoring = Scoring(
        split, flip, parse_scales(scales), backend, data_overrides(overrides or []), trust_code
    )
    if submission:
        submit(model, data, scoring, submission)
        say(f"Wrote {submission}")
    else:
        printing.scores(evaluate_model(model, data, scoring, save, robustness), as_json)


@app.command()
def score(
    masks: Annotated[Path, Argument(help="A folder of predicted masks, named as the images are.")],
    data: Data,
    overrides: Overrides = None,
    split: Split = "val",
    as_json: Json = False,
) -> None:
    """Score predicted masks, from this tool or any other."""
    from braidseg.cli import printing
    from braidseg.evaluation.commands import score_masks
    from braidseg.runs.overrides import data_overrides

    printing.scores(score_masks(masks, data, split, data_overrides(overrides or [])), as_json)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(help="Run folders, or folders of runs.")],
    split: Annotated[str, Option(help="train, val or test.")] = "val",
    out: Annotated[Path | None, Option(help="Also write a page, tables and figures here.")] = None,
    against: Annotated[
        str | None, Option(metavar="ROW", help="The reference: a row's label, network or run.")
    ] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="ROW=NAME", help="Show a row by that name. Repeatable.")
    ] = None,
) -> None:
    """Compare runs."""
    from braidseg.analysis.comparison import compare
    from braidseg.analysis.runs import load_runs
    from braidseg.cli import printing

    comparison = compare(load_runs(runs), split, against, rename or ())
    printing.comparison(comparison)
    if out:
        from braidseg.analysis.report import write_report

        print(f"Report: {write_report(comparison, out)}")


@app.command()
def check(
    data: Data,
    overrides: Overrides = None,
    sheet: Annotated[Path | None, Option(help="Where to save the contact sheet (.jpg).")] = None,
    as_json: Json = False,
) -> None:
    """Read a whole dataset, and say what it holds and what is wrong."""
    from braidseg.cli import printing
    from braidseg.data.check import check_dataset
    from braidseg.runs.overrides import data_overrides

    summary = check_dataset(data, data_overrides(overrides or []), sheet)
    printing.dataset(summary, as_json)
    if any(problem["severity"] == "error" for problem in summary["problems"]):
        raise typer.Exit(1)


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[str], Argument(help="Images, videos, folders, or camera[:N].")],
    out: Annotated[Path, Option(help="The folder for masks/ and overlays/.")],
    tile: Annotated[bool, Option("--tile", help="Keep images at full scale, in pieces.")] = False,
    smooth: Annotated[bool, Option(help="Smooth videos over time.")] = True,
    matte: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Write its soft alpha; may be repeated.")
    ] = None,
    blur: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Write a copy with it blurred; likewise.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="labelme|coco", help="Write shapes to correct by hand.")
    ] = None,
    backend: Backend = None,
    trust_code: Trust = False,
) -> None:
    """Segment images, folders, videos or a camera."""
    from braidseg.inference import predict as predicting
    from braidseg.run_folder import RunFolder, newest

    runs = [*takewhile(lambda word: model.is_dir() and RunFolder(Path(word)).exists(), inputs)]
    model, inputs = newest([model, *map(Path, runs)]), inputs[len(runs) :]
    if not inputs:
        raise UserError("Give something to segment: images, videos, folders, or camera.")
    wanted = predicting.Wanted(tile, smooth, tuple(matte or ()), tuple(blur or ()), labels)
    if predicting.predict(model, inputs, out, wanted, backend, trust_code):
        raise typer.Exit(1)


@app.command()
def export(
    model: Annotated[list[Path], Argument(help="A run folder, or its model.safetensors.")],
    out: Annotated[Path | None, Option(help="The .onnx file to write.")] = None,
    web: Annotated[
        Path | None, Option(help="The folder for a site that runs the model in a browser.")
    ] = None,
    size: Size = None,
    int8: Annotated[bool, Option("--int8", help="Quantise, on the run's training images.")] = False,
    data: MovedData = None,
    trust_code: Trust = False,
) -> None:
    """Write one self-describing ONNX file, or a web page, checked against its run."""
    from braidseg.export import command as exporting
    from braidseg.run_folder import newest
    from braidseg.scaling import parse_size

    fixed = parse_size(size) if size else None
    print(exporting.export(newest(model), out, web, fixed, int8, data, trust_code))


@app.command()
def live(
    model: Annotated[list[Path], Argument(help="A run folder, its weights, or an export.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    trust_code: Trust = False,
) -> None:
    """Show the camera, a video or a photo segmented in the browser."""
    from braidseg.export import live as serving
    from braidseg.run_folder import newest

    serving.live(newest(model), port, trust_code)


@app.command()
def benchmark(
    models: Annotated[list[str], Argument(help="Runs, weights, exports, or names such as full.")],
    size: Size = None,
    classes: Annotated[int, Option(min=2, max=255, help="For a model given by name.")] = 19,
    backbone: Annotated[str | None, Option(help="For a model given by name.")] = None,
    backend: Backend = None,
    as_json: Json = False,
    trust_code: Trust = False,
) -> None:
    """Time models side by side, from RGB bytes to a full-size label map."""
    from braidseg.cli import printing
    from braidseg.inference.benchmark import benchmark_models
    from braidseg.scaling import parse_size

    named = {}
    for name in (m for m in models if Path(m).stem == m and not Path(m).exists()):
        from braidseg.runs.catalogue import named_architecture

        named[name] = named_architecture(name, backbone)
    results = benchmark_models(
        models, named, parse_size(size) if size else None, classes, backend, trust_code
    )
    printing.speeds(results, as_json)


def main() -> None:
    # Under a read-only home it works from a temporary folder, and says so at length.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        with needing_the_whole_package():
            app(prog_name="braidseg")
    except (UserError, OSError) as error:
        say(explain_failure(error))
        sys.exit(error.exit_status if isinstance(error, UserError) else 1)
