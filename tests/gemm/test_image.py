import copy
import hashlib
import json
import random

import numpy as np
import pytest
from blake3 import blake3
from support.products import flip_bit, sequence, stored

from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB
from tilewright.gemm.engine import compute_product
from tilewright.gemm.mfenx.image import image_bytes, import_image
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.store.expression import Expression
from tilewright.store.manifest import compact_json
from tilewright.store.tensors import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def published(shared):
    """Checks bytes against the SHA-256 that upstream published for the file of that name."""
    lines = (shared / "gemm/reference/published.sha256").read_text().splitlines()
    digests = {name: digest for digest, name in map(str.split, lines)}

    def check(name, data):
        assert hashlib.sha256(data).hexdigest() == digests[name], name

    return check


def digest_of(value):
    return blake3(compact_json(value)).hexdigest()


def run(plan, store):
    product = compute_product(plan, store, threads=2)
    certificate = plan.image["resource_certificate"]
    assert product.metrics.bytes_read <= certificate["primary_authenticated_input_bytes_upper_bound"]
    assert product.metrics.blocks_computed == certificate["piece_count"]
    assert store.chunk_path(product.tensor.chunk_digests[0]).stat().st_size == product.tensor.chunk_length(0)
    return product.tensor


def test_the_published_streaming_job(store, shared, published):
    left, right = stored(store, sequence(3, 56)), stored(store, sequence(56, 1048576))
    plan = striped_plan(Expression.of(left, right), 64 * MIB, 2)
    assert image_bytes(plan.image) == (shared / "gemm/reference/seed-image.json").read_bytes()
    assert digest_of(plan.image) == "4d04ef1086530929226ee9c75356ce6a7230ce55e7220dbb1f380fa1077c07a1"
    assert plan.certified_peak_bytes == 42411200
    published("seed-image.json", image_bytes(plan.image))
    published("seed/left.tensor.json", image_bytes(left.handle()))
    published("seed/right.tensor.json", image_bytes(right.handle()))
    published("seed/left.manifest.json", store.manifest_path(left.root).read_bytes())
    schemas.validate("image", plan.image, "image.json")
    schemas.validate("plan", plan.document(), "plan.json")
    assert import_image(shared / "gemm/reference/seed-image.json", store).right == right
    assert run(plan, store).root == "4691a345a8818af410da311bc4d79131dcd093ff47384e71d4832ca08fed638c"


def test_the_published_small_job(store, published):
    left, right = stored(store, sequence(4, 4)), stored(store, np.eye(4, dtype=np.int32))
    plan = striped_plan(Expression.of(left, right), 64 * MIB, 2)
    published("small/image.json", image_bytes(plan.image))
    for side, tensor in (("left", left), ("right", right)):
        published(f"small/{side}.tensor.json", image_bytes(tensor.handle()))
        published(f"small/{side}.manifest.json", store.manifest_path(tensor.root).read_bytes())
    assert run(plan, store) == left


def test_the_published_scaling_jobs(store, published):
    left, right = stored(store, sequence(64, 56)), stored(store, sequence(56, 262144))
    published("scaling-l01/left.tensor.json", image_bytes(left.handle()))
    published("scaling-l01/right.tensor.json", image_bytes(right.handle()))
    for lanes in (1, 2, 16, 4):
        plan = striped_plan(Expression.of(left, right), 512 * MIB, lanes)
        published(f"scaling-l{lanes:02}/image.json", image_bytes(plan.image))
    product = run(plan, store)
    assert product.root == "63ed4dd0918ee5553c5c473a568b4c2a1c9d0326c1b83e60f9c3dc23ec70d462"
    published("scaling-l01/output.manifest.json", store.manifest_path(product.root).read_bytes())


@pytest.mark.parametrize(
    ("shape", "chunks", "choices", "image_digest", "root"),
    [
        (
            (11, 13, 9),
            (28, 24),
            (6545385, 30, 2),
            "bcac3fa844b0efb5de91b68bf76338d7de8b8f385f676273630a19fa575545d2",
            "ec6a025e9703a087c4afef4d412dc491faeb157d6c86a8e667113bf816ea731c",
        ),
        (
            (5, 3, 2),
            (MIB, MIB),
            (64 * MIB, MIB, 4),
            "b916450f4744dcff433476a1b95e96d96e6602fb5dec271a9528df0b3803ca21",
            "87486431724579bf48c766b63cfaebb80a9787cd22005e8e223a27783f42918c",
        ),
    ],
    ids=["odd chunks", "idle lane"],
)
def test_a_foreign_image_is_imported_and_run(tmp_path, store, shape, chunks, choices, image_digest, root):
    foreign = Store(tmp_path / "foreign")
    left, right = (
        stored(foreign, sequence(*shape[:2]), chunks[0]),
        stored(foreign, sequence(*shape[1:]), chunks[1]),
    )
    memory, io_bytes, lanes = choices
    image = striped_plan(Expression.of(left, right), memory, lanes, io_bytes=io_bytes, imported=True).image
    assert digest_of(image) == image_digest
    (tmp_path / "image.json").write_text(json.dumps(image, sort_keys=True, indent="\t") + "\r\n")

    imported = import_image(tmp_path / "image.json", foreign)
    assert (imported.memory, imported.io_bytes, imported.lanes) == choices
    left, right = (store.put(t.shape, t.pieces(), t.chunk_bytes) for t in (imported.left, imported.right))
    plan = striped_plan(Expression.of(left, right), memory, lanes, io_bytes=io_bytes, imported=True)
    assert run(plan, store).root == root


@pytest.fixture
def valid(tmp_path, store):
    """A valid image, with a budget so tight that one byte less changes its pieces."""
    left, right = stored(store, sequence(11, 13), 28), stored(store, sequence(13, 9), 24)
    image = striped_plan(Expression.of(left, right), 6545385, 2, io_bytes=30).image
    peak = image["resource_certificate"]["certified_managed_peak_bytes"]
    image = striped_plan(Expression.of(left, right), peak, 2, io_bytes=30).image
    (tmp_path / "image.json").write_bytes(image_bytes(image))
    assert import_image(tmp_path / "image.json", store).memory == peak
    return image


def places_in(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for name, child in children:
        yield (*path, name), child
        yield from places_in(child, (*path, name))


def replacements_for(value):
    if isinstance(value, int):
        return [value - 1, float(value), str(value), value == 1, 2**64 + value]
    if isinstance(value, str):
        return [value[:-1] + "0", value.upper(), 0]
    return [{**value, "extra": 1}, []] if isinstance(value, dict) else [[*value, value[0]], {}]


def mutations_of(image):
    for path, value in places_in(image):
        for replacement in [*replacements_for(value), None, ...]:
            parent = mutant = copy.deepcopy(image)
            for name in path[:-1]:
                parent = parent[name]
            if replacement is ...:
                del parent[path[-1]]
            else:
                parent[path[-1]] = replacement
            if image_bytes(mutant) != image_bytes(image):
                yield image_bytes(mutant)


def test_a_change_to_any_one_member_is_refused(tmp_path, store, valid):
    mutants = list(mutations_of(valid))
    assert len(mutants) > 700
    for mutant in mutants:
        (tmp_path / "image.json").write_bytes(mutant)
        with pytest.raises(TilewrightError, match=r"image\.json"):
            import_image(tmp_path / "image.json", store)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"schema_version": 3', b'"schema_version": 2', "schema_version 2"),
        (b'"isa_version": 6', b'"isa_version": 6, "isa_version": 6', "appears twice"),
        (b'"isa_version": 6', b'"isa_version": 6e0', r"\$.isa_version is 6.0"),
        (b'"isa_version": 6', b'"isa_version": 06', "not valid JSON"),
        (b'"lhs": 0', b'"lhs": -0', "negative"),
        (b'"lanes": 2', b'"lanes": 1', r"\$.schedule.lanes is 1, but must be 2"),
        (b"exact_replay", b"exact_repla\xff", "not UTF-8"),
        (b"{", b"\xef\xbb\xbf{", "not valid JSON"),
        (b"{", b" " * 4 * MIB + b"{", "more than 4 MiB"),
    ],
    ids=range(9),
)
def test_loose_json_is_refused(tmp_path, store, valid, old, new, message):
    (tmp_path / "image.json").write_bytes(image_bytes(valid).replace(old, new, 1))
    with pytest.raises(TilewrightError, match=message):
        import_image(tmp_path / "image.json", store)


def test_any_bytes_give_the_image_or_an_error(tmp_path, store, valid):
    choose = random.Random(5)
    original = compact_json(valid)
    for _ in range(300):
        at = choose.randrange(len(original))
        mutant = original[:at] + choose.randbytes(choose.randrange(3)) + original[at + choose.randrange(9) :]
        (tmp_path / "image.json").write_bytes(mutant)
        try:
            imported = import_image(tmp_path / "image.json", store)
        except TilewrightError:
            continue
        assert imported.left.handle() == valid["inputs"]["left"]


def test_a_flipped_bit_in_any_file_of_the_store_is_refused(tmp_path, store, valid):
    files = [path for path in store.directory.rglob("*") if path.is_file()]
    assert len(files) > 40
    for path in files:
        flip_bit(path, 3)
        with pytest.raises(TilewrightError, match=path.name):
            import_image(tmp_path / "image.json", store)
        flip_bit(path, 3)


@pytest.mark.parametrize(
    "pattern", ["", "/chunks", "/chunks/*", "/chunks/*/*", "/manifests", "/manifests/*/*"]
)
def test_a_link_in_the_store_is_refused(tmp_path, store, valid, pattern):
    path = next(tmp_path.glob("store" + pattern))
    path.rename(tmp_path / "moved")
    path.symlink_to(tmp_path / "moved")
    with pytest.raises(TilewrightError, match="symbolic link"):
        import_image(tmp_path / "image.json", store)
