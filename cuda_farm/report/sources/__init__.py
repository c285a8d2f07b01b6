"""The kinds of file that metrics are read from."""

from pkgutil import resolve_name

from cuda_farm.report.sources.source import GrowingFile

# As MODULE:CLASS. Where two of them have a metric, the earlier keeps its plain name.
_PLACES = (
    "json_history:JsonHistory",
    "csv_table:CsvTable",
    "json_lines:JsonLines",
    "tensorboard_events:TensorBoardEvents",
    "wandb_history:WandbHistory",
)
SOURCES: list[type[GrowingFile]] = [resolve_name(f"{__name__}.{place}") for place in _PLACES]
