"""Settings on the command line, with no config file."""

import pytest

from cache_tools import UserError
from tests.support import DE_EN, SAMPLE, run
from trainer.config.file import file_and_overrides, load_config
from trainer.config.schema import Data, TrainConfig


def test_a_part_of_a_key_counts_wherever_it_stands():
    words = ["cache.limit=40", "cache=s3://bucket/c.zarr", "valid=[a, b]", "valid.sample=3", "out=run"]
    config = load_config(TrainConfig, *file_and_overrides(words))
    assert config.cache == [Data(cache="s3://bucket/c.zarr", limit=40)]
    assert config.valid == Data(corpus=["a", "b"], sample=3)


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("cache: real.zarr\ncache: more.zarr\nout: run\n")
    with pytest.raises(UserError, match=r"cache is given twice.*line 2"):
        run("nmt", "train", tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", SAMPLE.parent, "out=run"], "is not a file"),
        (["evaluate", "absent.en", SAMPLE], "does not exist"),
        (["evaluate", SAMPLE, SAMPLE, *DE_EN, "--int8"], "no effect"),
    ],
)
def test_mistakes_are_named(words, message):
    with pytest.raises(UserError, match=message):
        run("nmt", *words)
