"""The training loop shared by all gradient-trained models."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recpipe.base.errors import TrainingError
from recpipe.base.progress import report_validation_metric, track_steps
from recpipe.training.context import TrainingStep
from recpipe.training.settings import TrainingSettings

_CHECK_COUNT = 10  # validation checks in a full schedule


@dataclass(frozen=True)
class TrainingResult:
    epochs: int  # the epoch of the returned weights
    history: list[TrainingStep]


def train_network(
    network: nn.Module,
    epoch_losses: Callable[[], Iterable[Tensor]],
    settings: TrainingSettings,
    *,
    compute_metric: Callable[[], float] | None = None,
    lower_is_better: bool = False,
    tolerance: float = 0.0,
    stop_after: int | None = None,
    trial: str = "final",
    decay: bool = True,
) -> TrainingResult:
    """Train `network` from its current weights, and leave it in eval mode with the best weights on validation.

    `epoch_losses` yields one loss per step, so it may resample the graph or the negatives each epoch. `compute_metric`
    returns the validation metric. A metric within the relative `tolerance` of the best is a tie, which the later
    weights win. A refit has no validation: `stop_after` ends the same schedule at the first fit's best epoch. With
    `decay`, the learning rate follows a cosine schedule to 0.
    """
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), eps=1e-12, fused=True)
    last_epoch = stop_after or settings.epochs
    check_interval = min(math.ceil(settings.epochs / _CHECK_COUNT), 20)
    sign = -1 if lower_is_better else 1
    history: list[TrainingStep] = []
    pending_losses: list[Tensor] = []  # losses stay on the device until a check
    best_metric, best_epoch, best_weights = -math.inf, last_epoch, None
    for epoch in track_steps(range(1, last_epoch + 1), f"{settings.name} ({trial})"):
        cosine_rate = settings.learning_rate * (1 + math.cos(math.pi * (epoch - 1) / settings.epochs)) / 2
        optimiser.param_groups[0]["lr"] = cosine_rate if decay else settings.learning_rate
        pending_losses.append(_run_epoch(network.train(), epoch_losses(), optimiser))
        network.eval()
        if epoch % check_interval and epoch != last_epoch:
            continue
        for loss in torch.stack(pending_losses).tolist():
            history.append(_require_finite_loss(TrainingStep(trial, len(history) + 1, loss, None), settings))
        pending_losses.clear()
        if not compute_metric:
            continue
        with torch.no_grad():
            metric = compute_metric()
        history[-1] = history[-1]._replace(validation=metric)
        report_validation_metric(epoch / settings.epochs, metric)
        best_metric = max(best_metric, sign * metric)
        if sign * metric >= best_metric - tolerance * abs(best_metric):
            best_epoch = epoch
            best_weights = {name: weights.clone() for name, weights in network.state_dict().items()}
        elif epoch - best_epoch >= settings.patience * check_interval:
            break
    if best_weights:
        network.load_state_dict(best_weights)
    return TrainingResult(best_epoch, history)


def _require_finite_loss(step: TrainingStep, settings: TrainingSettings) -> TrainingStep:
    if not math.isfinite(step.loss or 0.0):
        raise TrainingError(
            f"{settings.name} diverged: the loss was {step.loss} in epoch {step.epoch}, so nothing was published. "
            f"Lower model.learning_rate (now {settings.learning_rate:g}) and rerun."
        )
    return step


def _run_epoch(network: nn.Module, losses: Iterable[Tensor], optimiser: torch.optim.Optimizer) -> Tensor:
    step_losses = []
    for loss in losses:
        loss.backward()
        optimiser.step()
        network.zero_grad()
        step_losses.append(loss.detach())
    return torch.stack(step_losses).mean() if step_losses else torch.zeros(())
