"""Tensors that are measured in bytes, and that hold real data over the stand-in."""

import torch

MIB = 1 << 20
GIB = 1 << 30


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def filled(size, value):
    return torch.full((size,), value, dtype=torch.uint8).cuda()


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())
