"""How inputs go into the sandbox: as a pickle, with large tensors mapped rather than copied."""

import os
import pickle
from typing import Any

import torch
from torch import Tensor

LARGE = 2**16  # bytes
_files: dict[tuple, tuple[int, Tensor]] = {}  # each shared tensor, with the file that holds it


def _key(tensor: Tensor) -> tuple:
    return tensor.data_ptr(), tensor.shape, tensor.dtype


def _is_large(value: Any) -> bool:
    plain = type(value) is Tensor and not value.requires_grad and value.dtype != torch.bfloat16
    return plain and value.nbytes > LARGE and value.is_contiguous()


def mapped(path: str, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """Privately: what one process writes into it, no other sees."""
    return torch.from_file(path, shared=False, size=shape.numel(), dtype=dtype).view(shape)


def share(value: Any) -> None:
    """Move the largest tensors in `value` into files in memory, where this system has those. The
    grader's workers and their sandboxes then all use one copy, which must not change afterwards."""
    if isinstance(value, tuple | list):
        for part in value:
            share(part)
    huge = _is_large(value) and value.nbytes > 256 * LARGE
    if huge and hasattr(os, "memfd_create") and _key(value) not in _files:
        with open(descriptor := os.memfd_create("tensor"), "wb", closefd=False) as file:
            file.write(value.numpy().data)
        value.set_(mapped(f"/proc/self/fd/{descriptor}", value.shape, value.dtype))
        _files[_key(value)] = descriptor, value


class Pickler(pickle.Pickler):
    def __init__(self, file: Any, confined: bool):
        """A process that is confined already can open no file of ours."""
        super().__init__(file, protocol=5)
        self.confined = confined

    def reducer_override(self, value: Any) -> Any:
        if not _is_large(value):
            return NotImplemented
        if _key(value) in _files and not self.confined:
            path = f"/proc/{os.getpid()}/fd/{_files[_key(value)][0]}"
            return mapped, (path, value.shape, value.dtype)
        return torch.from_numpy, (value.numpy(),)  # which needs no extra copy on either side
