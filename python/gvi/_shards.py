"""Parameters that FSDP2 has sharded, as the plain tensors that this rank holds."""

import importlib
from typing import Any

from torch import Tensor


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")


def local(tensor: Any) -> Tensor:
    return tensor.detach().to_local() if is_sharded(tensor) else tensor


def shard_number(parameter: Any) -> int:
    """It is the same on ranks that hold the same values."""
    number, mesh = 0, parameter.device_mesh
    for dim, placement in enumerate(parameter.placements):
        if not placement.is_replicate():
            number = number * mesh.size(dim) + mesh.get_local_rank(dim)
    return number


def sharded_like(parameter: Any, own: Tensor) -> Tensor:
    """This rank's `own` values of something that has the parameter's shape."""
    if not is_sharded(parameter):
        return own
    return importlib.import_module("torch.distributed.tensor").DTensor.from_local(
        own,
        parameter.device_mesh,
        parameter.placements,
        shape=parameter.shape,
        stride=parameter.stride(),
    )


def whole(parameter: Any, own: Tensor) -> Tensor:
    """Every rank's values. All ranks must call it together."""
    shared: Any = sharded_like(parameter, own)
    return shared.full_tensor() if is_sharded(shared) else own
