"""A bundle and its parameter values, expanded into steps by the OpenJD library."""

from pathlib import Path
from typing import Any

from openjd import model as openjd

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.parameters import as_text


def expand(
    template: openjd.JobTemplate, values: dict[str, Any]
) -> tuple[openjd.JobWithSymbolTables, openjd.JobParameterValues]:
    """Values that the template doesn't declare, such as the queue's, are left out."""
    declared = [definition.name for definition in template.parameterDefinitions or []]
    try:
        parameters = openjd.preprocess_job_parameters(
            job_template=template,
            job_parameter_values={name: as_text(values[name]) for name in declared},
            job_template_dir=Path.cwd(),
            current_working_dir=Path.cwd(),
            allow_job_template_dir_walk_up=True,  # the deadline client has checked the defaults
        )
        job = openjd.create_job_with_symbol_tables(
            job_template=template, job_parameter_values=parameters
        )
    except (ValueError, openjd.DecodeValidationError) as error:
        raise FarmError(f"These parameters don't make a valid job: {error}") from None
    return job, parameters
