"""The manifest stage of inputs that are only hashed."""

from functools import partial
from typing import Any

from tilewright.formats.text import MAX_DOCUMENT_BYTES
from tilewright.pipeline.digests import digest_file
from tilewright.pipeline.step import JobStep


def run(step: JobStep[Any]) -> None:
    write_manifest(step, {key: file_entry(step, key) for key in step.inputs.digests})


def file_entry(step: JobStep[Any], key: str, limit: int = MAX_DOCUMENT_BYTES) -> dict[str, Any]:
    return {"digest": step.read_input(key, partial(digest_file, decompress=True, limit=limit))}


def write_manifest(step: JobStep[Any], inputs: dict[str, dict[str, Any]], **more: object) -> None:
    document = {"format": "tilewright.manifest/1", "kind": step.settings.name, "inputs": inputs, **more}
    step.write_json("manifest.json", document)
