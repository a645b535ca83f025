"""Copies in the bucket of the submitting host's input files, for workers that cannot see them."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from tilewright.formats.units import MIB
from tilewright.pipeline.digests import signature
from tilewright.pipeline.inputs import changed_meanwhile, hash_input
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.layout import SENT
from tilewright.pipeline.workspace import Workspace
from tilewright.urls.url import Url, files_under


def with_copied_inputs(job: Job[Any], workspace: Workspace, bucket: Url) -> Job[Any]:
    """A copy keeps its file's name, in a folder named by its digest and then its old folder."""
    paths = dict(job.paths)
    for key, path in job.paths.items():
        if not isinstance(path, Url):
            origin = quote(os.fsencode(str(path).removesuffix(path.name)), safe="")
            folder = bucket / SENT / (hash_input(job, key, path, workspace) + origin)
            paths[key] = place = folder / (path.name if path.name not in ("", "..") else "folder")
            files = files_under(path) if path.is_dir() else [path]
            copies = {place / file.relative_to(path): file for file in files}
            copies |= {folder / name: file for name, file in job.settings.companions(key, path).items()}
            for copy, file in copies.items():
                _send(file, copy, workspace)
    return replace(job, paths=paths)


def with_original_names(message: str, results: Path) -> str:
    copies = re.escape(str(results / SENT)) + "/[0-9a-f]{64}([^/]*)/"
    return re.sub(copies, lambda match: os.fsdecode(unquote_to_bytes(match[1])), message)


def _send(file: Path, copy: Url, workspace: Workspace) -> None:
    digests = workspace.digests
    before, digest = signature(file), digests.of_input(file)
    if not (copy.is_file() and digests.of_input(copy) == digest):
        with file.open("rb") as source, copy.create() as target:
            shutil.copyfileobj(source, target, MIB)
            if (digests.of_input(file), signature(file)) != (digest, before):
                raise changed_meanwhile(file)
        digests.remember_copy(copy, digest)
