"""The pipeline: ingest → validate → split → impute → graph → augment → train → cluster → evaluate → export."""

from dataclasses import replace

from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.engine.flow import define_flow
from recpipe.flows.dispatch import dispatch_fit
from recpipe.flows.lifecycle import finalize_run, start_run
from recpipe.store.runs.records import RunRecord, load_final_record
from recpipe.tasks.augment import augment
from recpipe.tasks.cluster import cluster
from recpipe.tasks.evaluate import evaluate
from recpipe.tasks.export import check_export_cluster, export
from recpipe.tasks.gate import gate
from recpipe.tasks.graph import graph
from recpipe.tasks.impute import impute
from recpipe.tasks.ingest import ingest
from recpipe.tasks.publish import publish
from recpipe.tasks.references import FitData, ModelArtifacts
from recpipe.tasks.search import resolve_auto_model
from recpipe.tasks.split import split
from recpipe.tasks.train import train
from recpipe.tasks.validate import validate


@define_flow("recpipe")
def pipeline(context: RunContext, settings: Settings) -> RunRecord:
    """Fit on the train rows and evaluate that fit; then refit on all rows, and publish the refit's lists."""
    with start_run(context, settings, finalize_run) as context:
        raw_log = ingest(context, settings)
        log = validate(context, settings, raw_log)
        parts = split(context, settings, log)
        check_export_cluster(context, settings, log)

        evaluated_model = dispatch_fit(run_fit_stages, context, settings, parts.get_fit_data())
        evaluation = evaluate(context, settings, parts, evaluated_model)

        context = replace(context, phase="refit")
        final_model = dispatch_fit(run_fit_stages, context, settings, parts.get_refit_data(evaluated_model))
        lists = export(context, settings, log, final_model)
        candidate = gate(context, settings, parts, evaluation, final_model, lists)
        publish(context, candidate)
    return load_final_record(context.workspace, context.run_id)


def run_fit_stages(context: RunContext, settings: Settings, data: FitData) -> ModelArtifacts:
    """The stages that run twice, here or on a worker. The refit repeats what the first fit selected on validation."""
    imputed = impute(context, settings, data)
    trainer = graph(context, settings, data, imputed)
    trainer = resolve_auto_model(context, settings, trainer)
    backbone = augment(context, trainer)
    model = train(context, trainer, backbone)
    return cluster(context, trainer, model)
