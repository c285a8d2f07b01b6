"""Reads a folder's metrics, as a worker reads those of a trial."""

from cuda_farm.core.files import scan
from cuda_farm.report.curve_records import curves_record
from cuda_farm.report.metrics import MetricReader


def files_in(folder):
    return {name: (folder / name, version) for name, version in scan(folder).items()}


def points(folder, reader=None, *, is_whole=True):
    reader = reader or MetricReader({})
    reader.read(files_in(folder), is_whole=is_whole)
    return {name: each.curve.points() for name, each in reader.series().items() if not each.parts}


def record_of(folder):
    reader = MetricReader({})
    reader.read(files_in(folder), is_whole=True)
    return curves_record(reader.series(), {}) | {"notes": reader.notes}
