"""Hash a program or a learner's settings, and any tape and labels."""

from typing import Any

from tilewright.formats.units import GIB
from tilewright.kinds.manifest import file_entry, write_manifest
from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.step import JobStep

_MAX_ARRAY_FILE_BYTES = 5 * GIB


def run(step: JobStep[Any]) -> None:
    inputs = {"program": file_entry(step, "program")} if step.job.has_input("program") else {}
    for key in filter(step.job.has_input, ("tape", "labels")):
        inputs[key] = file_entry(step, key, _MAX_ARRAY_FILE_BYTES)
    if "mlp" in step.job.config:
        inputs["mlp"] = {"digest": digest_value(step.job.config["mlp"])}
    write_manifest(step, inputs)
