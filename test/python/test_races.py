"""Programs that have no race on the stock allocator have none on cucache.

The fixture in conftest.py fails any test that leaves a race. CUCACHE_TEST_SEEDS
sets the number of random programs.
"""

import contextlib
import ctypes
import os
import random

import pytest
import torch
import torch.distributed as dist
from tensors import GIB, MIB, empty, filled
from torch._subclasses import FakeTensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

STEPS, WIDTH = 12, 1024


class DeclareAccesses(TorchDispatchMode):
    """Kernels do not run over the stand-in, so this tells its race detector what
    each operator would read and write."""

    def __init__(self, probe):
        super().__init__()
        self.probe, self.launches = probe, 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if DTensor in types:
            return NotImplemented  # It comes back with its local tensor.
        keywords = keywords or {}
        result = operator(*arguments, **keywords)
        name = operator.overloadpacket.__name__
        if operator.is_view or "empty" in name or name in ("record_stream", "set_"):
            return result
        formals = operator._schema.arguments
        given = {formal.name: value for formal, value in zip(formals, arguments)}
        given |= keywords
        uses = [(given.get(formal.name), formal.is_write) for formal in formals]
        words = [
            word
            for value, writes in [*uses, (result, True)]
            for tensor in tree_leaves(value)
            if has_device_memory(tensor)
            for word in (tensor.data_ptr(), extent(tensor), writes)
        ]
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self.probe.launch(stream, (ctypes.c_size_t * len(words))(*words), len(words))
        self.launches += bool(words)
        return result


def has_device_memory(value):
    real = isinstance(value, torch.Tensor) and not isinstance(value, FakeTensor)
    return real and value.is_cuda and value.numel() > 0


def extent(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return (last + 1) * tensor.element_size()


@contextlib.contextmanager
def declared(probe):
    with DeclareAccesses(probe) as mode:
        yield
    assert mode.launches > 0


def test_a_declared_race_is_found(probe):
    tensor = torch.empty(100, device="cuda")
    with declared(probe):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor.add_(1)
        tensor.sum()
    torch.cuda.synchronize()
    assert b"" != probe.take_violations()


def prefetched(steps):
    """Batches that a side stream uploads a step ahead, as data loaders do."""
    main, loader = torch.cuda.current_stream(), torch.cuda.Stream()
    host = torch.zeros(WIDTH // 2, WIDTH).pin_memory()

    def upload():
        with torch.cuda.stream(loader):
            return host.cuda(non_blocking=True)

    ahead = upload()
    for _ in range(steps):
        main.wait_stream(loader)
        batch = ahead
        batch.record_stream(main)
        ahead = upload()
        yield batch


@pytest.fixture
def group():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("kind", ["fsdp1", "fsdp2", "hsdp"])
def test_sharded_training_beside_a_prefetcher(probe, group, kind):
    from torch.distributed import fsdp

    layers = [torch.nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in "123"]
    if kind == "fsdp1":
        wrap = fsdp.FullyShardedDataParallel
        model = wrap(torch.nn.Sequential(*map(wrap, layers)))
    else:
        shape = {"replicate": 2, "shard": 2} if kind == "hsdp" else {"shard": 4}
        mesh = dist.init_device_mesh(
            "cuda", tuple(shape.values()), mesh_dim_names=tuple(shape)
        )
        model = torch.nn.Sequential(*layers)
        for part in [*layers, model]:
            fsdp.fully_shard(part, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters())
    torch.cuda.synchronize()
    with declared(probe):
        for batch in prefetched(STEPS):
            model(batch).sum().backward()
            torch.cuda.synchronize()  # As logging the loss does.
            optimizer.step()
            optimizer.zero_grad()
    # FSDP keeps its shards alive, where later tests would count them.
    for shard in model.parameters():
        getattr(shard, "_local_tensor", shard).untyped_storage().resize_(0)


def test_a_server_that_forks_and_joins(probe):
    """As vLLM's layers do, it reads a branch's output with no record_stream."""
    main, branch = torch.cuda.current_stream(), torch.cuda.Stream()
    weight = torch.empty(WIDTH, WIDTH, device="cuda")

    def layer(hidden):
        branch.wait_stream(main)
        with torch.cuda.stream(branch):
            shared = hidden @ weight
        routed = hidden @ weight
        main.wait_stream(branch)
        branch.synchronize()  # On a card, time does this.
        return shared + routed

    with declared(probe):
        for batch in prefetched(STEPS):
            layer(layer(batch))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CUCACHE_TEST_SEEDS", "8"))))
def test_a_random_program_that_leans_on_stocks_rule(seed):
    """Where a stream's tensor is read by another and freed with no record_stream,
    the owner waits for the reader as late as it can: before its next allocation."""
    chance, source = random.Random(seed), filled(4 * MIB, 1)
    streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(3))]
    owed, live = {stream: set() for stream in streams}, []
    torch.cuda.synchronize()
    if seed % 2:  # Memory runs out now and then.
        ballast = empty(7 * GIB)
        torch.cuda.set_per_process_memory_fraction(
            (ballast.numel() + 96 * MIB) / (8 * GIB)
        )

    def copy_on(stream, tensor):
        while owed[stream]:
            stream.wait_stream(owed[stream].pop())
        with torch.cuda.stream(stream):
            block = empty(chance.choice([1 << 16, MIB, 3 * MIB, 12 * MIB]))
            block[:4096].copy_(tensor[:4096])
            live.append((block, stream, stream.record_event(), set()))

    def read_on(stream, tensor, owner, written, readers):
        stream.wait_event(written)
        if chance.random() < 0.3:
            tensor.record_stream(stream)
        else:
            readers.add(stream)
        copy_on(stream, tensor)

    def free(tensor, owner, written, readers):
        owed[owner] |= readers

    for _ in range(400):
        stream, roll = chance.choice(streams), chance.random()
        with contextlib.suppress(torch.OutOfMemoryError):
            if roll < 0.15 or not live:
                copy_on(stream, source)
            elif roll < 0.4:
                read_on(stream, *chance.choice(live))
            elif roll < 0.82:
                free(*live.pop(chance.randrange(len(live))))
            elif roll < 0.99:
                stream.synchronize()
            else:
                torch.cuda.empty_cache()
    torch.cuda.synchronize()


WITHOUT_HOOKS = """
import ctypes, torch
from cucache._library import PACKAGE
from tensors import MIB, filled, holds

path = str(PACKAGE / "lib/libcucache.so.0")
plugin = torch.cuda.memory.CUDAPluggableAllocator(path, "cucacheTorchAlloc", "cucacheTorchFree")
torch.cuda.memory.change_current_allocator(plugin)
ones, twos = filled(MIB, 1), filled(MIB, 2)
main, side, third = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()

def read_then_overwrite_on(stream, record):
    with torch.cuda.stream(side):
        batch = ones.clone()
    side.synchronize()
    result = batch.clone()
    if record:
        batch.record_stream(main)
    del batch
    with torch.cuda.stream(stream):
        others = [twos.clone() for _ in range(8)]
    stream.synchronize()
    assert holds(result, 1)
    torch.cuda.synchronize()

for _ in range(3):
    read_then_overwrite_on(side, record=True)

hook = ctypes.CDLL(path).cucacheTorchRecordStream
plugin.allocator().set_record_stream_fn(ctypes.cast(hook, ctypes.c_void_p).value)
for _ in range(3):
    read_then_overwrite_on(side, record=True)
    read_then_overwrite_on(third, record=False)
"""


@pytest.mark.once
def test_the_plug_in_is_safe_without_its_hooks_and_with_them(python):
    python(WITHOUT_HOOKS)
