"""Settings of remote execution on a Prefect work pool or a Dask cluster."""

import re

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from recpipe.base.settings import SettingsSection


class WorkerSettings(SettingsSection):
    pool: str | None = Field(
        None,
        pattern=r"^[^/%&<>]+$",
        description="Prefect work pool that fits models, such as gpu; unset, they are fitted in the run's process.",
    )
    dask: str | None = Field(
        None, description="Dask scheduler for export shards, `compare` and `tune`, such as tcp://10.0.0.5:8786."
    )
    trials: PositiveInt | None = Field(
        None, description="Trials that `tune` proposes at a time; unset, 4 with `worker.dask` and else 1."
    )
    start_seconds: PositiveFloat = Field(1800, description="Timeout for a pool worker or a Dask worker to start.")
    silence_seconds: PositiveFloat = Field(120, description="Heartbeat timeout, after which a worker counts as failed.")

    @field_validator("dask", mode="before")
    @classmethod
    def _validate_scheduler_address(cls, value: object) -> object:
        """The error message omits `value`, which may contain a password."""
        if value is not None and not re.fullmatch(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", str(value)):
            raise ValueError("the scheduler's address must have the form tcp://HOST:PORT or tls://HOST:PORT")
        return value
