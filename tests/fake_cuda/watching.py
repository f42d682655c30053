"""A GPU that computes nothing, and notes what would slow a real one down or overfill it."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
_READS = {"_local_scalar_dense": 0, "equal": True, "allclose": True}  # and what each is told
_LARGE_PRODUCT = 1 << 30  # multiplications


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._alive = {}
        self.restart()

    def restart(self):
        self.found = {"waits": 0, "misaligned_products": 0, "peak_gib": 0}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if name in _READS and args[0].is_cuda:
            self.found["waits"] += 1
            return True if args[0].dtype == torch.bool else _READS[name]
        result = operation(*args, **kwargs or {})
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if not outputs or operation.is_view:
            return result
        if name == "_to_copy" and args[0].is_cuda != result.is_cuda:
            self.found["waits"] += not kwargs.get("non_blocking")
        if name in ("mm", "addmm") and result.is_cuda and args[1].element_size() == 2:
            left, right = args[:2] if name == "mm" else args[1:3]
            is_aligned = all(max(matrix.stride()) % 8 == 0 for matrix in (left, right, result))
            self.found["misaligned_products"] += not is_aligned and result.numel() * len(right) > _LARGE_PRODUCT
        self._note_memory([output.untyped_storage() for output in outputs if output.is_cuda])
        return result

    def _note_memory(self, storages):
        self._alive |= {StorageWeakRef(storage): storage.nbytes() for storage in storages}
        if sum(self._alive.values()) > self.found["peak_gib"] * 2**30:
            self._alive = {storage: size for storage, size in self._alive.items() if not storage.expired()}
            self.found["peak_gib"] = max(self.found["peak_gib"], sum(self._alive.values()) / 2**30)


def _unfused_attention(*tensors, **options):
    """Choosing among the fused kernels would ask the driver."""
    return torch.ops.aten._scaled_dot_product_attention_math(*tensors, **options)[0]


@contextmanager
def fake_gpu(capability):
    answers = {"get_device_capability": capability, "get_device_name": "fake", "is_bf16_supported": True}
    answers |= {"mem_get_info": (24 << 30, 24 << 30), "memory_reserved": 0, "memory_allocated": 0}
    with (
        patch.multiple(torch.cuda, **{name: lambda *_, value=value, **__: value for name, value in answers.items()}),
        patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        patch("torch.backends.cudnn.version", lambda: None),
        patch("cache_tools.compute.attention.scaled_dot_product_attention", _unfused_attention),
        patch("torch.nn.functional.scaled_dot_product_attention", _unfused_attention),
        patch("torch.Tensor.pin_memory", lambda tensor: tensor),
        patch(
            "torch.nn.Module.to", lambda module, *_, **__: module
        ),  # fake weights cannot move, so they are made there
        FakeTensorMode(allow_non_fake_inputs=True),
        Watch() as watch,
    ):
        yield watch
