"""The stages of a network job."""

from functools import partial

from tilewright.kinds.manifest import write_manifest
from tilewright.kinds.network.results import Dumps, compute, load_dumps, load_input, load_network
from tilewright.kinds.network.sentences import describe
from tilewright.kinds.network.settings import DOCUMENT, LAYERS, NetworkJob
from tilewright.pipeline.meter import MULTIPLY_ADDS
from tilewright.pipeline.step import JobStep


def manifest(step: JobStep[NetworkJob]) -> None:
    write_manifest(step, {key: {"digest": digest} for key, digest in step.inputs.digests.items()})


def run(step: JobStep[NetworkJob]) -> None:
    """A wrong device fails the stage, which leaves all of its files as evidence."""
    settings = step.settings
    network = step.read_input("network", partial(load_network, settings))
    inputs = [
        step.read_input(
            "input" if step.job.has_input("input") else f"input.{position}",
            partial(load_input, settings, network, position),
        )
        for position in range(len(settings.reading))
    ]
    dumps = Dumps({})
    if step.job.has_input("dumps"):
        dumps = step.read_input("dumps", partial(load_dumps, settings, network))
    with step.progress(MULTIPLY_ADDS) as progress:
        results = compute(
            settings,
            network,
            inputs,
            dumps,
            step.threads,
            lambda line: step.log(f"Warning: {line}"),
            progress,
        )
    step.write_files(results.files(f"{LAYERS}/"))
    step.write_json(DOCUMENT, results.document)
    for line in describe(results.document):
        step.log(line)
    if rejection := results.rejection():
        raise rejection
