"""augment: plan GALORE's graph augmentation. The plan needs a trained model, so this stage trains it first."""

from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.models.auto.settings import AutoSettings
from recpipe.tasks.steps.trainer import TrainedModel, Trainer


@define_stage("augment")
def augment(context: RunContext, trainer: Trainer) -> TrainedModel | None:
    """Return GALORE's first-stage model, or None if GALORE is not used."""
    settings, first_result = trainer.settings, trainer.get_first_result()
    if settings.augment.method != "galore" or isinstance(settings.model, AutoSettings):  # `until` precedes the search
        context.record_skip("augment", "GALORE was not asked for or chosen")
        return None
    if first_result and not first_result.backbone:
        context.record_skip("augment", "the tail did not gain in the evaluated fit")
        return None
    backbone = trainer.train_model(settings.model, first_result.backbone if first_result else None)
    trainer.plan_augmentation(backbone.artifact, settings.augment)
    return backbone
