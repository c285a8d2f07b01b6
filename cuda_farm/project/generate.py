"""Refreshes the generated files of each bundle: its template.yaml and its worker.pyz.

Usage, in a project's folder: python -m cuda_farm.project.generate
"""

import sys
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.project.templates import generated_templates
from cuda_farm.project.worker_archive import write_archives


def generate(project: Path) -> None:
    if not (project / "job_bundles").is_dir():
        raise FarmError(f"{project} has no job_bundles/. Run this in a project's folder.")
    for path, text in generated_templates(project).items():
        path.write_text(text, "utf-8", newline="\n")
    write_archives(project)


if __name__ == "__main__":
    try:
        generate(Path.cwd())
    except FarmError as error:
        sys.exit(str(error))
