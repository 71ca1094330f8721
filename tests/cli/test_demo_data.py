import numpy as np
import pytest

from recpipe.cli.demo_data import write_demo_data
from recpipe.data.settings import SplitSettings
from recpipe.data.split import split_events
from recpipe.data.validation.rows import ValidationContext, validate_events
from recpipe.data.validation.settings import ValidateSettings
from recpipe.sources.catalogue import read_catalogue
from recpipe.sources.events import read_events
from recpipe.sources.settings import InputSettings
from tests.input_fixtures import open_files


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return write_demo_data(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def validated(shop):
    return validate_events(
        read_events(open_files(shop[0]), InputSettings())[0], ValidateSettings(), ValidationContext(["events.csv"])
    )


def test_output_depends_only_on_seed(shop, tmp_path):
    assert [path.read_bytes() for path in write_demo_data(tmp_path)] == [path.read_bytes() for path in shop]
    assert write_demo_data(tmp_path, seed=1)[0].read_bytes() != shop[0].read_bytes()


def test_the_shop_needs_no_settings(shop, validated):
    assert set(validated.quarantine["reason"]) == {"missing user", "rating out of scale", "implausible time"}
    assert set(validated.clean["item"]) <= set(read_catalogue(open_files(shop[1]), InputSettings()).items["item"])
    assert split_events(validated.clean, SplitSettings(), 0).result.method == "time"


def test_a_personalised_model_clearly_beats_popularity(validated):
    parts = split_events(validated.clean, SplitSettings(), 0)

    def build_matrix(rows):
        bought = np.zeros((3001, 601), dtype=np.float32)
        bought[tuple(rows[side].str.slice(1).cast(int).to_numpy() for side in ("user", "item"))] = 1
        return bought

    seen = build_matrix(parts.train)
    truth = build_matrix(parts.test) * (1 - seen)

    def count_hits(scores):
        return np.take_along_axis(truth, np.argsort(1e9 * seen - scores)[:, :20], axis=1).sum()

    factors = np.linalg.eigh(seen.T @ seen)[1][:, -16:]
    assert count_hits(seen @ factors @ factors.T) > 1.5 * count_hits(seen.sum(axis=0))
