"""What `export` does: an ONNX file, a site, or both."""

from pathlib import Path

from braidseg.errors import UserError
from braidseg.export.site import SiteFolder
from braidseg.inference.loading import is_export, model_file
from braidseg.inference.onnx_file import OnnxFile, is_ours
from braidseg.ownership import OutputFile
from braidseg.scaling import Size


def export(
    model: Path,
    out: Path | None,
    web: Path | None,
    size: Size | None,
    int8: bool,
    data: str | None,
    trust_code: bool,
) -> str:
    """Returns what to tell the user."""
    weights = model_file(model)
    if not (out or web) or (out and out.suffix.lower() != ".onnx"):
        raise UserError("Say where to write: --out FILE.onnx, --web FOLDER, or both.")
    if is_export(weights):
        if out or size or int8 or not web:
            raise UserError(f"{model} is an export already. Give its run, or only --web FOLDER.")
        return f"Wrote {SiteFolder(web).write(OnnxFile.read(weights))}."

    from braidseg.export.conversion import checked_export

    target, site = out and OutputFile(out, "--out", recognise=is_ours), web and SiteFolder(web)
    file, check = checked_export(weights, size, int8, data, trust_code)
    written = []
    if target:
        with target.write() as temporary:
            temporary.write_bytes(file.to_bytes(fixed=size is not None))
        written.append(target.path)
    if site:
        written.append(site.write(file))
    return check.describe(" and ".join(map(str, written)))
