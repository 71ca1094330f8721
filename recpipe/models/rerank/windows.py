"""Divides a log into earlier histories and the later events that label them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from recpipe.core.events import NO_TIMESTAMP, Events
from recpipe.models.sequence.history import DAY

_WINDOW_USERS = 6000  # a window with fewer users is extended
_MAX_LABEL_SHARE = 0.12  # of the events; a window is not extended beyond it
_MIN_HISTORY_SHARE = 0.25  # of the events; generators that are fitted on fewer do not resemble the final ones
_MAX_LABELS_PER_USER = 8


class Examples(NamedTuple):
    histories: Events
    labels: Events  # the events that follow, in the same rows


class Window(NamedTuple):
    events: Events  # what the generators are fitted on; it holds no label of `examples`
    end_time: int | None
    examples: list[Examples]
    list_count: int  # the most rows to sample from each of `examples`


def iter_time_windows(
    events: Events, end_time: int, window_days: float, window_count: int, list_count: int
) -> Iterator[Window]:
    """Yield at most `window_count` consecutive windows, latest first.

    A window has the length `window_days`. One with few users is extended. The windows share `list_count` equally.
    """
    user_count, event_count = math.ceil(list_count / window_count), len(events)
    for index in range(window_count):
        if end_time == NO_TIMESTAMP:
            return
        cutoff = min(end_time + 1 - math.ceil(window_days * DAY), find_extended_cutoff(events))
        is_earlier = events.timestamps < cutoff
        events, labels = events.filter_events(is_earlier), events.filter_events(~is_earlier)
        if not len(events) or (index and len(events) < _MIN_HISTORY_SHARE * event_count):
            return
        end_time = int(events.timestamps.max())  # as in a dataset
        yield Window(events, None if end_time == NO_TIMESTAMP else end_time, [Examples(events, labels)], user_count)


def hold_out_last_events(events: Events, end_time: int | None, list_count: int) -> Window:
    """Return the window whose labels are each row's last target events, or random ones in a log without order.

    With fewer rows than `list_count`, a long row gives several examples: each label follows the events before it.
    """
    rows, order = events.rows, torch.arange(len(events), device=events.items.device)
    if not events.is_sequence:
        order = torch.randperm(len(events)).to(rows.device)
        order = order[rows[order].argsort(stable=True)]
    cumulative_counts = events.is_target[order].cumsum(0)
    later_counts = torch.empty_like(order)  # of target events
    later_counts[order] = cumulative_counts[events.offsets[rows + 1] - 1] - cumulative_counts
    max_labels = rows.new_zeros(len(events.offsets) - 1).scatter_reduce_(0, rows, later_counts, "amax")
    depth = min(math.ceil(list_count / max(int((max_labels > 0).sum()), 1)), _MAX_LABELS_PER_USER)
    label_counts = (max_labels * _MAX_LABEL_SHARE).long().clamp(1, depth).minimum(max_labels)
    is_label = later_counts < label_counts[rows]
    examples = [
        Examples(events.filter_events(later_counts > step), events.filter_events(is_label & (later_counts == step)))
        for step in range(depth)
    ]
    return Window(events.filter_events(~is_label), end_time, examples, list_count)


def find_extended_cutoff(events: Events) -> int:
    """Return the latest time from which `_WINDOW_USERS` users have a target event, within `_MAX_LABEL_SHARE`."""
    timestamps = events.timestamps[events.timestamps != NO_TIMESTAMP]
    earliest_cutoff = int(timestamps.kthvalue(math.ceil(len(timestamps) * (1 - _MAX_LABEL_SHARE))).values)
    latest_targets = timestamps.new_full((max(len(events.offsets) - 1, _WINDOW_USERS),), NO_TIMESTAMP)
    latest_targets.scatter_reduce_(0, events.rows, events.timestamps.where(events.is_target, NO_TIMESTAMP), "amax")
    return max(int(latest_targets.topk(_WINDOW_USERS).values[-1]), earliest_cutoff)
