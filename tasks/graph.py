"""graph: merge the events into one weighted edge for each pair."""

from recpipe.base.errors import UsageError
from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.schemas.stage_results import ImputeResult
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import FitData
from recpipe.tasks.steps.candidates import find_reusable_search, select_edge_weighting
from recpipe.tasks.steps.trainer import Trainer


@define_stage("graph")
def graph(context: RunContext, settings: Settings, data: FitData, imputed: ArtifactRef[ImputeResult] | None) -> Trainer:
    """Return a trainer on the graph, with the edge weighting of the first fit, of the last search or of validation."""
    if settings.augment.method == "galore" and data.task != "ranking":
        raise UsageError(
            f"augment.method {settings.augment.method} is for the ranking task, and {settings.model.name} would "
            "predict this log's ratings. Add --set task=ranking, or set augment.method to none."
        )
    trainer = Trainer(context, settings, data, imputed)
    if data.first_fit:
        trainer = trainer.replace_sections(data.first_fit.selected_settings)
    elif last_search := find_reusable_search(context, settings, data.task).search:
        trainer = trainer.replace_sections({"graph": last_search["chosen"]["graph"]})
    else:
        trainer = select_edge_weighting(trainer)
    trainer.build_graph()
    return trainer
