"""Every kind of job. Where a job has the keys of several, the first listed is taken."""

from tilewright.kinds.buffers.settings import BuffersJob
from tilewright.kinds.network.settings import NetworkJob
from tilewright.kinds.power.settings import PowerJob
from tilewright.kinds.product.settings import ImageJob, ProductJob
from tilewright.kinds.spatial.settings import MlpJob, ProgramJob
from tilewright.pipeline.kind import Kinds

KINDS: Kinds = (ProductJob, ImageJob, ProgramJob, MlpJob, BuffersJob, NetworkJob, PowerJob)
