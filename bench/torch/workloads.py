"""What train.py can run. Each workload yields once after each of its steps."""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

WIDTH, HEADS, LAYERS, WORDS = 768, 12, 12, 50257  # GPT-2's.
# Up to this, the embedding's backward pass reads nothing back, which over the
# stand-in would be a result that no kernel had computed.
LARGEST_BATCH = (6, 512)


def transformer() -> Any:
    with torch.device("cuda"):
        layers = [
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
            for _ in range(LAYERS)
        ]
        return nn.Sequential(
            nn.Embedding(WORDS, WIDTH), *layers, nn.Linear(WIDTH, WORDS)
        )


def train(model: Any, next_shape: Callable[[], tuple[int, int]]) -> Iterator[None]:
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        words = torch.zeros(next_shape(), dtype=torch.long, device="cuda")
        nn.functional.cross_entropy(
            model(words).flatten(0, 1), words.flatten()
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def varying(seed: int) -> Iterator[None]:
    chance, (rows, length) = random.Random(seed), LARGEST_BATCH
    return train(
        transformer(), lambda: (chance.randint(2, rows), chance.randint(128, length))
    )


def fixed(_seed: int) -> Iterator[None]:
    return train(transformer(), lambda: LARGEST_BATCH)


def sharded(_seed: int) -> Iterator[None]:
    """One rank of eight under FSDP2, whose collectives do nothing."""
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group(
        "fake", rank=0, world_size=8, store=FakeStore()
    )
    mesh, model = torch.distributed.init_device_mesh("cuda", (8,)), transformer()
    for part in [*model[1:-1], model]:
        fully_shard(part, mesh=mesh)
    return train(model, lambda: LARGEST_BATCH)


def decoding(_seed: int) -> Iterator[None]:
    """A prompt, and then a word a step, with keys and values that grow each time."""
    model = transformer().requires_grad_(False)
    nothing = torch.empty(LARGEST_BATCH[0], HEADS, 0, WIDTH // HEADS, device="cuda")
    caches = [[nothing, nothing] for _ in range(LAYERS)]
    for length in itertools.chain(LARGEST_BATCH[1:], itertools.repeat(1)):
        words = torch.zeros(LARGEST_BATCH[0], length, dtype=torch.long, device="cuda")
        hidden = model[0](words)
        for layer, cache in zip(model[1:-1], caches, strict=True):
            query, *new = (
                part.unflatten(2, (HEADS, -1)).transpose(1, 2)
                for part in (hidden @ layer.self_attn.in_proj_weight.T).chunk(3, 2)
            )
            cache[:] = (torch.cat(pair, 2) for pair in zip(cache, new, strict=True))
            mixed = nn.functional.scaled_dot_product_attention(query, *cache)
            hidden = hidden + layer.self_attn.out_proj(mixed.transpose(1, 2).flatten(2))
            hidden = hidden + layer.linear2(layer.linear1(layer.norm2(hidden)).relu())
        model[-1](hidden[:, -1])
        yield
