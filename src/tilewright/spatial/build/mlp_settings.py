"""The settings of a learner. Every step of a job imports them, so this module is light."""

from dataclasses import dataclass

from tilewright.errors import TilewrightError

CLASSES = 10
MAX_LITERALS = 1_500_000
MAX_SQRT_STEPS = 1000
_MAX_SIZE = (1 << 31) - 1


@dataclass(frozen=True)
class MlpSettings:
    """The keys of an `mlp` job. `sqrt_steps` matters to Adam only."""

    optimizer: str = "adam"
    features: int = 9
    width: int = 32
    epochs: int = 100
    batch: int = 25
    train: int = 1000
    test: int = 1000
    rate: float = 0.2
    seed: int = 101
    sqrt_steps: int = 12
    stream_queries: bool = True

    def check(self) -> None:
        self._require("optimizer", self.optimizer in ("adam", "sgd"), "adam or sgd")
        sizes = dict.fromkeys(("features", "width", "epochs", "batch", "train", "test"), _MAX_SIZE)
        for key, most in (sizes | {"sqrt_steps": MAX_SQRT_STEPS}).items():
            value = getattr(self, key)
            self._require(
                key, type(value) is int and 1 <= value <= most, f"a whole number from 1 to {most:,}"
            )
        self._require("seed", type(self.seed) is int and 0 <= self.seed < 1 << 128, "from 0 to 2^128 - 1")
        self._require("rate", type(self.rate) in (int, float) and 0 < self.rate < 1e38, "a number above 0")
        self._require("stream_queries", type(self.stream_queries) is bool, "true or false")
        self._require("batch", self.train % self.batch == 0, f"a divisor of train, which is {self.train}")
        literals = (self.features + CLASSES) * self.width + (2 * self.steps if self.is_adam else 0)
        if literals > MAX_LITERALS:
            raise TilewrightError(
                f"mlp: the program would hold {literals:,} literals, one per weight and two per Adam step, "
                f"and the limit is {MAX_LITERALS:,}. Lower width, features or epochs."
            )

    def _require(self, key: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise TilewrightError(f"mlp.{key}: is {getattr(self, key)!r}. It must be {wanted}.")

    @property
    def is_adam(self) -> bool:
        return self.optimizer == "adam"

    @property
    def batches(self) -> int:
        return self.train // self.batch

    @property
    def steps(self) -> int:
        return self.epochs * self.batches
