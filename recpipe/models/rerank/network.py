"""The reranker's network: a perceptron with two hidden layers and a linear term, trained with a listwise softmax."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import linear

from recpipe.base.progress import track_steps
from recpipe.models.rerank.training_lists import TrainingLists

_HIDDEN_WIDTHS = (64, 32)
_LEARNING_RATE, _WEIGHT_DECAY, _WARMUP_STEPS = 0.006, 0.5, 20
_MAX_BATCH_LISTS, _MIN_BATCH_LISTS, _MIN_EPOCH_STEPS = 64, 8, 50
_STATISTICS_LISTS = 1000
_MIN_DEVIATION = 0.3  # keeps a feature that is nearly always 0 from getting extreme values
_CHUNK_ROWS = 4096  # their activations fit in a core's cache
_LABEL_POWER = -0.5  # a list with n labels weighs n ** (1 + this)
_STATIONARY_WEIGHT = 0.35


@dataclass(frozen=True)
class Network:
    """A feature x enters as (sign(x) × log(1 + |x| × scale) - mean) / deviation."""

    scales: Tensor  # (F,)
    means: Tensor
    deviations: Tensor
    is_trend: Tensor  # (F,) the features that the stationary prediction replaces with 0
    linear_weights: Tensor  # (F,)
    first_weights: Tensor
    first_biases: Tensor
    second_weights: Tensor
    second_biases: Tensor
    output_weights: Tensor

    def compute_logits(self, features: Tensor) -> Tensor:
        """Return a logit per row of the (N, F) `features`."""
        return torch.cat([self.apply_layers(self.normalise_features(chunk)) for chunk in features.split(_CHUNK_ROWS)])

    def compute_mixture_logits(self, features: Tensor) -> Iterator[tuple[float, Tensor]]:
        """Yield the weight and the logits of each prediction in the mixture.

        A few windows cannot show how often trends end, as they do when a promotion or a season changes. So a part of
        the probability goes to the stationary prediction, which ignores them.
        """
        has_trends = bool(self.is_trend.any())
        inputs = [self.normalise_features(chunk) for chunk in features.split(_CHUNK_ROWS)]
        yield 1 - _STATIONARY_WEIGHT * has_trends, torch.cat([self.apply_layers(chunk) for chunk in inputs])
        if has_trends:
            yield _STATIONARY_WEIGHT, torch.cat([self.apply_layers(self.remove_trends(chunk)) for chunk in inputs])

    def remove_trends(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(-self.means / self.deviations * self.is_trend, inputs, (~self.is_trend).float())

    def normalise_features(self, features: Tensor) -> Tensor:
        return _compress_features(features, self.scales).sub_(self.means).div_(self.deviations)

    def apply_layers(self, inputs: Tensor) -> Tensor:
        hidden = linear(inputs, self.first_weights, self.first_biases).relu_()
        hidden = linear(hidden, self.second_weights, self.second_biases).relu_()
        return hidden @ self.output_weights + inputs @ self.linear_weights


def initialise_network(features: Tensor, prior_weights: Tensor, is_trend: Tensor) -> Network:
    """Return the network whose logit is `prior_weights` times the inputs, normalised as suits the (N, F) `features`."""
    magnitudes = torch.cat([features.abs(), features.new_zeros(1, features.shape[1])])
    scales = (2 / magnitudes.where(magnitudes > 0, torch.nan).nanmedian(0).values).nan_to_num(0, 0, 0)
    compressed = _compress_features(features if len(features) else magnitudes, scales)
    first, second = (torch.nn.Linear(*widths) for widths in pairwise([features.shape[1], *_HIDDEN_WIDTHS]))
    return Network(
        scales=scales,
        means=compressed.mean(0),
        deviations=compressed.std(0, correction=0).clamp(min=_MIN_DEVIATION),
        is_trend=is_trend,
        linear_weights=prior_weights,
        first_weights=first.weight.detach().to(features.device),
        first_biases=first.bias.detach().to(features.device),
        second_weights=second.weight.detach().to(features.device),
        second_biases=second.bias.detach().to(features.device),
        output_weights=features.new_zeros(_HIDDEN_WIDTHS[-1]),
    )


def train_network(
    blocks: list[TrainingLists], prior_weights: Tensor, is_trend: Tensor, epochs: int
) -> tuple[Network, list[float]]:
    """Return the network and its mean loss in each epoch. It empties `blocks`, to hold the features only once."""
    list_count = sum(len(block.features) for block in blocks)
    stride = max(list_count // _STATISTICS_LISTS, 1)
    network = initialise_network(
        torch.cat([block.features[::stride] for block in blocks]).flatten(0, 1), prior_weights, is_trend
    )
    logit_offsets = torch.cat([block.logit_offsets for block in blocks])
    is_label = torch.cat([block.is_label for block in blocks])
    targets = is_label * is_label.sum(1, keepdim=True) ** _LABEL_POWER
    inputs = torch.cat([network.normalise_features(blocks.pop(0).features).half() for _ in range(len(blocks))])
    weights = {
        name: tensor.clone().requires_grad_()
        for name, tensor in vars(network).items()
        if name.endswith(("weights", "biases"))
    }
    trainee, optimizer = (
        replace(network, **weights),
        torch.optim.AdamW(weights.values(), weight_decay=_WEIGHT_DECAY, fused=True),
    )
    batch_size = min(max(list_count // _MIN_EPOCH_STEPS, _MIN_BATCH_LISTS), _MAX_BATCH_LISTS)
    step, step_count, losses = 0, epochs * -(-list_count // batch_size), []
    for _ in track_steps(range(epochs), "rerank"):
        loss_sum = inputs.new_zeros((), dtype=torch.float32)
        for batch in torch.randperm(list_count).to(inputs.device).split(batch_size):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / _WARMUP_STEPS, 1 - step / step_count)
            batch_inputs, stationary = (
                inputs.index_select(0, batch).float(),
                slice(int(_STATIONARY_WEIGHT * len(batch))),
            )
            batch_inputs[stationary] = network.remove_trends(batch_inputs[stationary])
            logits = trainee.apply_layers(batch_inputs) + logit_offsets[batch]
            loss = -(targets[batch] * logits.log_softmax(1)).sum()
            optimizer.zero_grad()
            torch.autograd.backward(loss / batch_size)
            optimizer.step()
            step, loss_sum = step + 1, loss_sum + loss.detach()
        losses.append(float(loss_sum / targets.sum()))
    return replace(network, **{name: tensor.detach() for name, tensor in weights.items()}), losses


def _compress_features(features: Tensor, scales: Tensor) -> Tensor:
    scaled = features * scales
    return scaled.abs().add_(1).log_().copysign_(scaled)
