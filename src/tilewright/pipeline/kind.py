"""What the pipeline asks of a kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

from tilewright.formats.units import MIB

# A path of config keys within a job, and what is wrong there.
Mistake = tuple[tuple[Any, ...], str]


@dataclass(frozen=True)
class Stage:
    """`step` names the function, as `module:function`, that is called with a `JobStep` to run the stage.

    Naming it keeps its imports out of the other steps, and its code out of their keys. `writes` maps each
    file that it may write to its schema, if any. `extras` does so for files that only some settings ask for.
    The names of the files that it writes in `subfolders` depend on its inputs.
    """

    name: str
    step: str
    writes: Mapping[str, str | None]
    extras: Mapping[str, str | None] = field(default_factory=dict)
    subfolders: tuple[str, ...] = ()

    @property
    def artifacts(self) -> dict[str, str | None]:
        return {**self.writes, **self.extras}

    def may_write(self, name: str) -> bool:
        return name.partition("/")[0] in self.subfolders or name in self.artifacts


@dataclass(frozen=True)
class Needs:
    """What to ask a scheduler for. `threads` is None where any number can be used.

    Each of the `shards` does its share of each of the `passes` in turn, as a job of its own. The main pass
    has no name. The stage's own step then does whatever they have left, so passes only ever spread work.
    """

    threads: int | None = 1
    memory_bytes: int = 2048 * MIB
    minutes: int = 60
    shards: int = 1
    passes: tuple[str, ...] = ()


class Kind(ABC):
    """Each kind of job is a frozen dataclass of its settings, with the schema `jobs/<name>`."""

    name: ClassVar[str]
    # A job that has any of these keys is of this kind.
    marks: ClassVar[tuple[str, ...]]
    # The dotted keys where an input may stand: a path, `{path: ...}`, `{job: ...}`, or a list of these.
    input_keys: ClassVar[tuple[str, ...]] = ()
    # Those of them that name a folder. The names and the content of its files are in the job's key.
    folder_keys: ClassVar[tuple[str, ...]] = ()
    # The input whose path may be a pattern, which makes a job for each file.
    pattern_key: ClassVar[str | None] = None
    # Every stage that such a job can have, in order, from `manifest` on.
    chain: ClassVar[tuple[Stage, ...]]
    # What `{job: NAME}` means: the first of these files that the job wrote. One stage writes them all.
    matrix_results: ClassVar[tuple[str, ...]] = ()
    # The files that name, by their digests, what such a job needs from the store.
    store_records: ClassVar[tuple[str, ...]] = ()
    # Functions, as `module:function`. `Outcome` to `Verdict`; `Outcome` to the parts of its report section;
    # and a job's folder and JSON artifacts to the problems that an audit finds among them.
    summarize: ClassVar[str]
    illustrate: ClassVar[str | None] = None
    audit: ClassVar[str | None] = None

    @classmethod
    @abstractmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        """The settings in a job's config, which has met the schema and has its defaults filled in."""

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        """What the schema cannot say. The config may break the schema too."""
        return iter(())

    def check(self) -> None:  # noqa: B027 (most kinds have nothing to check)
        """Raise `TilewrightError` if settings that are each valid cannot work. Only planning calls this."""

    def stages(self) -> Sequence[Stage]:
        return self.chain

    def settings_for(self, stage: str) -> Any:
        """As JSON, all that shapes a stage's artifacts but inputs' bytes and earlier stages. Never a path."""
        return None

    def companions(self, key: str, path: Path) -> Mapping[str, Path]:
        """The files that an input refers to, by its names for them. They count as part of its content."""
        return {}

    def check_headers(self, paths: Mapping[str, Path]) -> None:  # noqa: B027 (most inputs are small)
        """Raise `TilewrightError` for what a large input's header shows to be wrong, before it is hashed."""

    def extras_wanted(self, paths: Mapping[str, Path]) -> Collection[str]:
        """The `extras` that this job asks for. A user's file of such a name stops the run at once."""
        return ()

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        """`paths` are those of the inputs that are not other jobs' results. They may not exist yet."""
        return Needs()

    def is_small(self, paths: Mapping[str, Path]) -> bool:
        """Whether the whole job tends to take less time than a process takes to start."""
        return False


Kinds = Sequence[type[Kind]]


def load_function(reference: str) -> Any:
    module, _, function = reference.partition(":")
    return getattr(import_module(module), function)
