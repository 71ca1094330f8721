"""train: fit the model or, after augment, fine-tune it on the augmented graph."""

from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.tasks.steps.trainer import TrainedModel, Trainer


@define_stage("train")
def train(context: RunContext, trainer: Trainer, backbone: TrainedModel | None) -> TrainedModel:
    model, first_result = trainer.settings.model, trainer.get_first_result()
    if backbone is None:
        return trainer.train_model(model, first_result)
    augmented = trainer.fine_tune_galore(model, backbone.artifact, trainer.settings.augment, first_result)
    if not context.get_result(augmented).selected_hyperparameters["augmented"]:
        return backbone
    return TrainedModel(augmented, backbone.comparison_models | {f"{model.name} before augment": backbone.artifact})
