"""Programs are written against these. Add to them freely; never change or remove one."""

import inspect

import onnx
import typer

import onnxlink
from onnxlink.cli.app import app

RENAME = "rename_nodes=True, rename_edges=True, rename_inputs=True, rename_outputs=True, rename_initializers=True, rename_value_infos=True"
MERGE = "io_map, inputs=None, outputs=None, prefix1=None, prefix2=None, name=None, doc_string=None"
SIGNATURES = {
    "inliner.inline_local_functions": "(model, convert_version=False)",
    "inliner.inline_selected_functions": "(model, function_ids, exclude=False, inline_schema_functions=False, *, convert_version=False)",
    "compose.add_prefix": f"(model, prefix, {RENAME}, rename_functions=True, inplace=False)",
    "compose.add_prefix_graph": f"(graph, prefix, {RENAME}, inplace=False, name_map=None)",
    "compose.check_overlapping_names": "(g1, g2, io_map=None)",
    "compose.expand_out_dim": "(model, dim_idx, inplace=False)",
    "compose.expand_out_dim_graph": "(graph, dim_idx, inplace=False)",
    "compose.merge_graphs": f"(g1, g2, {MERGE})",
    "compose.merge_models": f"(m1, m2, {MERGE}, producer_name='onnx.compose.merge_models', producer_version='1.0', domain='', model_version=1, *, reconcile=False, shared_inputs=None)",
    "chain": "(*sources, share=(), outputs=None, opset=None, dedupe=True, verify=False)",
    "convert": "(source, opset, *, verify=False)",
    "inline": "(source, *, only=(), keep=(), expand=(), opset=None, max_nodes=20000000, verify=False)",
    "load": "(path)",
    "loop": "(step, *, carry, count=None, until=None, index=None, collect=None, verify=False, opset=None, dedupe=True)",
    "switch": "(condition, *, then, otherwise, optional=(), opset=None, verify=False, dedupe=True)",
    "verify": "(model, *, inputs=None, dims=None, rtol=None, atol=None)",
    "Model.report": "property",
    "Model.save": "(self, path, *, external_data=None)",
    "Model.to_proto": "(self)",
    "Part.inputs": "property",
    "Part.name": "property",
    "Part.outputs": "property",
    "Pipeline.add": "(self, name, source, inputs=None)",
    "Pipeline.build": "(self, *, outputs=None, opset=None, dedupe=True, verify=False)",
    "Pipeline.input": "(self, name)",
    "Value.cast": "(self, dtype)",
    "Verification.differences": "field",
    "Verification.reason": "field",
    "Verification.verified": "property",
}
ERRORS = {
    "LinkError": [ValueError],
    "InvalidModelError": [onnxlink.LinkError, onnx.checker.ValidationError],
    "VerificationError": [onnxlink.LinkError],
    "LinkWarning": [UserWarning],
}
DELIVERY = "--out -o --external-data --no-external-data --dry-run --diagram --json --quiet -q --verify --no-verify --inputs --dim --rtol --atol"
LINKING = "--share --input --output --cast --opset --dedupe --no-dedupe"
COMMANDS = {
    "inline": f"source --only --keep --expand --opset --max-nodes {DELIVERY}",
    "convert": f"source --opset --ml-opset {DELIVERY}",
    "chain": f"models {LINKING} {DELIVERY}",
    "link": f"models --wire {LINKING} {DELIVERY}",
    "switch": f"condition then otherwise --optional --opset --dedupe --no-dedupe {DELIVERY}",
    "inspect": "model --json",
}


def describe(member):
    if isinstance(member, property):
        return "property"
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(member).parameters.values()]
    return str(inspect.Signature(bare))


def test_signatures():
    found = {}
    for name in set(onnxlink.__all__) - ERRORS.keys():
        member = getattr(onnxlink, name)
        if inspect.ismodule(member):
            found |= {
                f"{name}.{inner}": describe(getattr(member, inner)) for inner in member.__all__
            }
        elif inspect.isclass(member):
            inside = vars(member) | dict.fromkeys(getattr(member, "__dataclass_fields__", ()))
            for inner, value in inside.items():
                if not inner.startswith("_"):
                    found[f"{name}.{inner}"] = "field" if value is None else describe(value)
        else:
            found[name] = describe(member)
    assert found == SIGNATURES


def test_errors():
    assert {name: list(getattr(onnxlink, name).__bases__) for name in ERRORS} == ERRORS


def test_commands_and_flags():
    found = {
        name: " ".join(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))
        for name, command in typer.main.get_command(app).commands.items()
    }
    assert found == COMMANDS
