"""Base classes of the encoders that the ranking losses train."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from recpipe.kernels.message_graph import MessageGraph


class Encoder(nn.Module):
    """`forward()` returns the (U + I, D) embeddings."""

    def get_regularised_embeddings(self, embeddings: Tensor) -> Tensor:
        """Return the rows to which BPR's L2 penalty applies."""
        return embeddings

    def compute_penalty(self) -> Tensor | float:
        """Return a regularisation term that is added to every loss."""
        return 0.0


class GraphEncoder(Encoder, ABC):
    """A message-passing encoder with one embedding per node, which can also run on an augmented graph."""

    embeddings: Tensor
    hops: int
    self_loops = False  # whether `encode_graph` requires self-loops

    @abstractmethod
    def encode_graph(self, embeddings: Tensor, links: MessageGraph) -> Tensor:
        """Return the output of `forward` for `embeddings` on the graph `links`."""
