"""The sections that read artifacts and draw charts. Importing this module loads polars and pygal."""

from recpipe.report.sections.dataset import build_dataset_blocks
from recpipe.report.sections.quality import build_quality_blocks
from recpipe.report.sections.results import build_result_blocks
from recpipe.report.sections.training import build_training_blocks

# Title and block builder, by anchor.
CHARTED_SECTIONS = {
    "quality": ("Data quality", build_quality_blocks),
    "dataset": ("The data", build_dataset_blocks),
    "training": ("Training", build_training_blocks),
    "results": ("Results", build_result_blocks),
}
