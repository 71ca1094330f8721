"""Settings, cost and search space of `recpipe.models.lightgcn`."""

from recpipe.training.settings import PropagationSettings


class LightGCNSettings(PropagationSettings):
    pass
