"""The device check that selects between the CPU and accelerator code paths."""

from torch import Tensor


def is_on_accelerator(tensor: Tensor) -> bool:
    """Return whether `tensor` is on a GPU or another accelerator.

    Accelerators are faster with large blocks, and a result with a data-dependent shape forces a host synchronisation.
    """
    return tensor.device.type != "cpu"
