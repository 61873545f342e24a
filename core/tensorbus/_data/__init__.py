"""Data sets: many samples from files, for evaluation and for calibration."""

from tensorbus._data.dataset import DataSet, Item, Sample
from tensorbus._data.encoding import encoding_of
from tensorbus._data.feeding import Feeder, as_batch_of_one, dims_of, filled_batch
from tensorbus._data.files import list_files
from tensorbus._data.labels import plain_label, text_label
from tensorbus._data.media import Dims
from tensorbus._data.settings import DataSettings, TokenizerSource, UserFunction, require
from tensorbus._data.tables import text_lines

__all__ = [
    "DataSet",
    "DataSettings",
    "Dims",
    "Feeder",
    "Item",
    "Sample",
    "TokenizerSource",
    "UserFunction",
    "as_batch_of_one",
    "dims_of",
    "encoding_of",
    "filled_batch",
    "list_files",
    "plain_label",
    "require",
    "text_label",
    "text_lines",
]
