"""A script's folder comes first on Python's path, so its neighbours can hide the library's."""

import sys

from tests.rehearsal.workstation import REPOSITORY


def test_no_script_has_a_neighbour_named_as_a_standard_module():
    scripts = [*REPOSITORY.glob("benchmarks/*.py"), *REPOSITORY.glob("job_bundles/*/scripts/*.py")]
    assert scripts
    assert not [path for path in scripts if path.stem in sys.stdlib_module_names]
