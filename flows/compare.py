"""The part of `compare` that runs on a Dask cluster."""

from recpipe.base.progress import log_progress
from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.engine.dask_cluster import check_cluster, map_on_cluster
from recpipe.engine.flow import define_flow
from recpipe.flows.lifecycle import start_run
from recpipe.flows.pipeline import run_fit_stages
from recpipe.tasks.evaluate import evaluate
from recpipe.tasks.ingest import ingest
from recpipe.tasks.references import SplitLog
from recpipe.tasks.split import split
from recpipe.tasks.validate import validate


@define_flow("recpipe-compare")
def evaluate_models_on_cluster(context: RunContext, model_settings: list[Settings]) -> None:
    """Fit and evaluate a model on each worker, so that ordinary runs of `model_settings` find every stage cached.

    The settings differ only in their model. The log is read here, so the workers need no access to it.
    """
    settings = model_settings[0]
    with start_run(context, settings) as context:
        check_cluster(context)
        parts = split(context, settings, validate(context, settings, ingest(context, settings)))
        calls = [(variant, parts) for variant in model_settings]
        labels = [f"fit and evaluate: {variant.model.name}" for variant in model_settings]
        for name in map_on_cluster(context, _evaluate_model, calls, labels):
            log_progress(f"{name}: measured on the cluster")


def _evaluate_model(context: RunContext, settings: Settings, parts: SplitLog) -> str:
    evaluate(context, settings, parts, run_fit_stages(context, settings, parts.get_fit_data()))
    return settings.model.name
