"""Joining what models say of themselves: metadata, device configurations and training graphs."""

from __future__ import annotations

from onnx import GraphProto, ModelProto

from onnxlink._errors import LinkError
from onnxlink._report import Rename, Report
from onnxlink.graph.metadata import Metadata
from onnxlink.graph.names import Names
from onnxlink.graph.walk import model_nodes


class Descriptions:
    """A model or a graph that takes in those of parts. What clashes gets the part's name."""

    def __init__(self, whole: ModelProto | GraphProto, report: Report) -> None:
        self._whole, self._report, self._metadata = whole, report, Metadata(whole.metadata_props)

    def add(self, name: str, part: ModelProto | GraphProto) -> None:
        for old, new in self._metadata.add(part.metadata_props, name).items():
            self._report.renamed.append(Rename("metadata key", f"{old} of {name}", new))
        if isinstance(self._whole, ModelProto) and isinstance(part, ModelProto):
            self._add_configurations(self._whole, name, part)

    def _add_configurations(self, whole: ModelProto, name: str, part: ModelProto) -> None:
        for configuration in (
            each for each in part.configuration if each not in whole.configuration
        ):
            if any(each.name == configuration.name for each in whole.configuration):
                names = Names(each.name for each in (*whole.configuration, *part.configuration))
                old, configuration.name = (
                    configuration.name,
                    names.fresh(f"{name}_{configuration.name}"),
                )
                self._report.renamed.append(Rename("device configuration", old, configuration.name))
                for use in (
                    use for node in model_nodes(part) for use in node.device_configurations
                ):
                    if use.configuration_id == old:
                        use.configuration_id = configuration.name
            whole.configuration.append(configuration)


def require_no_training_info(model: ModelProto, result: str, subject: str = "It") -> None:
    """`result` is what the error calls the outcome, such as "the edited model"."""
    if model.training_info:
        raise LinkError(
            f"{subject} has training_info, which would not describe {result}. Remove it with "
            "`onnxlink edit --strip` (strip=True)."
        )
