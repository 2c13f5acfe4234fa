"""The teacher that is trained first, for a job with unlabelled pictures and none of its own."""

from omegaconf import OmegaConf

from braidseg.data.options import validated
from braidseg.runs.catalogue import CONF, named_architecture
from braidseg.runs.config import Job, Recipe

NAME = "braid_teacher"


def teacher_for(student: Job) -> Job:
    """Of the student it takes only how the data is read, so that a whole sweep shares it."""
    recipe = OmegaConf.to_container(OmegaConf.load(CONF / "recipe/fast.yaml"))
    hardware = {key: student.trainer[key] for key in ("accelerator", "precision")}
    devices = student.trainer["devices"]
    hardware |= {"devices": 1 if isinstance(devices, int) else devices[:1], "num_nodes": 1}
    return student.model_copy(
        update={
            "name": NAME,
            "seed": 0,
            "model": named_architecture(NAME, None, pretrained=True),
            "init": None,
            "data": student.data.model_copy(update={"unlabelled": None}),
            "recipe": validated(Recipe, recipe, "recipe.").model_copy(
                update={"flip": student.recipe.flip}
            ),
            "trainer": hardware,
            "callbacks": {},
            "given_callbacks": (),
        }
    )
