"""An OpenJD job bundle on disk."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from deadline.client.exceptions import DeadlineOperationError
from deadline.client.job_bundle.loader import read_yaml_or_json_object
from deadline.client.job_bundle.parameters import read_job_bundle_parameters
from deadline.client.job_bundle.submission import AssetReferences
from openjd.model import DecodeValidationError, JobTemplate, decode_job_template
from openjd.model.v2023_09 import ExtensionName

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.shell import user_path
from cuda_farm.project.locations import ARCHIVE, find_project, folders_named, shipped_project
from cuda_farm.project.missing_imports import check_bundle
from cuda_farm.project.provenance import shipped_unless_changed

EXTENSIONS = [extension.value for extension in ExtensionName]
TEMPLATE_NAMES = ("template.yaml", "template.json")
RUNTIME_PARAMETER = "Runtime"
# A setting of parameter_values.yaml. The deadline client skips those of other applications.
QUEUE_SETTING = "cuda-farm:queue"
MAX_TEMPLATE_BYTES = 1_000_000  # the service's limit


@dataclass(frozen=True, kw_only=True)
class Bundle:
    folder: Path
    document: dict[str, Any]
    template: JobTemplate
    # As the deadline client reads them: definitions, with `value` where the bundle gives one.
    parameters: list[dict[str, Any]]
    # Those that parameter_values.yaml sets.
    preset_names: frozenset[str]
    assets: AssetReferences

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def is_trusted(self) -> bool:
        """Whether it is shipped or in the user's project, and not just any downloaded folder."""
        projects = (shipped_project(), find_project())
        return self.folder.parent in [(project / "job_bundles").resolve() for project in projects]

    @property
    def builds_packages(self) -> bool:
        """Whether it asks for the build queue, the only one that may publish to the channel."""
        return any(
            item["name"] == QUEUE_SETTING and item["value"] == "build" for item in self.parameters
        )

    @property
    def takes_runtime(self) -> bool:
        return any(map(_is_runtime, self.parameters))

    @property
    def uses_runtime(self) -> bool:
        """Whether it runs trials. A bundle may also take the runtime for its `tool` verb alone."""
        has_outputs = any(item["name"] == "OutputDir" for item in self.parameters)
        return self.takes_runtime and has_outputs


def find_bundle(name_or_folder: str) -> Path:
    """A folder wins over a name, and the project's bundles over the shipped ones."""
    path = user_path(name_or_folder)
    if path.name in TEMPLATE_NAMES and path.is_file():
        path = path.parent
    if _template_in(path):
        return shipped_unless_changed(path.resolve())
    named = folders_named("job_bundles", _template_in)
    if folder := named.get(name_or_folder.lower().replace("-", "_"), named.get(name_or_folder)):
        return shipped_unless_changed(folder.resolve())
    if path.exists():
        raise FarmError(
            f"{path} isn't a job bundle, which is a folder with a template.yaml, nor a .py, .sh "
            "or batch script."
        )
    raise FarmError(
        f"There is no folder or bundle named {name_or_folder}. {suggestion(name_or_folder, named)} "
        "To run a command, put it after `--`."
    )


def load_bundle(folder: Path, *, python: str | None = None) -> Bundle:
    """`python` stands in for `command: python3`, which Windows doesn't know by that name."""
    path = _template_in(folder) or folder / TEMPLATE_NAMES[0]
    if path.stat().st_size > MAX_TEMPLATE_BYTES:
        raise FarmError(f"{path} is above the service's {MAX_TEMPLATE_BYTES:,} characters.")
    with _reading(path):
        document = read_yaml_or_json_object(str(folder), "template", required=True)
        if not isinstance(document, dict):
            raise FarmError(f"{path} holds no job template.")
        template = decode_template(with_python(document, python) if python else document)
    with _reading(folder / "parameter_values"):
        presets = read_yaml_or_json_object(str(folder), "parameter_values", required=False) or {}
        preset_names = frozenset(item["name"] for item in presets.get("parameterValues", []))
        parameters = [dict(item) for item in read_job_bundle_parameters(str(folder))]
    for item in filter(_is_runtime, parameters):
        item["value"] = ""  # a job gets the installed runtime, never the bundle's copy
        if folder.parent != (shipped_project() / "job_bundles").resolve():
            check_bundle(folder)
    with _reading(folder / "asset_references"):
        references = read_yaml_or_json_object(str(folder), "asset_references", required=False)
        assets = AssetReferences.from_dict(references)
    return Bundle(
        folder=folder,
        document=document,
        template=template,
        parameters=parameters,
        preset_names=preset_names,
        assets=assets,
    )


def generated_bundle(name: str, document: dict[str, Any], *, python: str | None) -> Bundle:
    """Its folder is only a name, until `written_in` gives it one."""
    return Bundle(
        folder=Path(name),
        document=document,
        template=decode_template(with_python(document, python) if python else document),
        parameters=document["parameterDefinitions"],
        preset_names=frozenset(),
        assets=AssetReferences(),
    )


def written_in(parent: Path, bundle: Bundle) -> Bundle:
    """The deadline client submits only what is on disk."""
    if bundle.folder.is_absolute():
        return bundle
    (folder := parent / bundle.folder).mkdir()
    (folder / "template.json").write_text(json.dumps(bundle.document))
    return replace(bundle, folder=folder)


def decode_template(document: dict[str, Any]) -> JobTemplate:
    return decode_job_template(template=document, supported_extensions=EXTENSIONS)


def with_python(node: Any, python: str) -> Any:
    if isinstance(node, list):
        return [with_python(item, python) for item in node]
    if not isinstance(node, dict):
        return node
    changed = {key: with_python(value, python) for key, value in node.items()}
    return changed | ({"command": python} if node.get("command") == "python3" else {})


def _is_runtime(parameter: dict[str, Any]) -> bool:
    return parameter["name"] == RUNTIME_PARAMETER and parameter.get("default") == ARCHIVE


def _template_in(folder: Path) -> Path | None:
    return next((folder / name for name in TEMPLATE_NAMES if (folder / name).is_file()), None)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """The client's readers let each kind of malformed file out as a different exception."""
    try:
        yield
    except UnicodeDecodeError:
        raise FarmError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise FarmError(f"{path}: nested too deeply.") from None
    except (DeadlineOperationError, DecodeValidationError, ValueError, yaml.YAMLError) as error:
        raise FarmError(f"{path}: {error}") from None
    except (AttributeError, KeyError, TypeError) as error:
        raise FarmError(
            f"{path}: not laid out as a job bundle's file must be ({error!r})."
        ) from None
