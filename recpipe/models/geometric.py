"""The PyTorch Geometric layers that the models build on."""

import warnings

with warnings.catch_warnings():
    # On import it calls `torch.jit.script`, which is deprecated; no scripted function is ever used here.
    warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)
    from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv

__all__ = ["GATConv", "GCNConv", "GINConv", "SAGEConv"]
