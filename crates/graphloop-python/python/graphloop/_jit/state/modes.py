"""Blocks in which PyTorch works on real tensors, though a trace is under way."""

from ..._frameworks.private import Private

no_torch_function = Private("torch._C:DisableTorchFunction")
no_dispatch_modes = Private("torch.utils._python_dispatch:_disable_current_modes")
