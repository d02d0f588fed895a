"""Programs are written against these. Add to them freely; never change or remove one.

Keyword-only arguments are listed by name, since their order does not matter.
"""

import inspect

import onnx
import typer

import onnxlink
from onnxlink.cli.app import application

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
    "utils.Extractor": "(model)",
    "utils.extract_model": "(input_path, output_path, input_names, output_names, check_model=True, infer_shapes=True)",
    "version_converter.convert_version": "(model, target_version)",
    "chain": "(*sources, dedupe=True, merge_common=False, opset=None, outputs=None, share=(), verify=False)",
    "convert": "(source, opset=None, *, ir_version=None, verify=False)",
    "diff": "(a, b, *, atol=None, custom_ops=(), dims=None, inputs=None, rtol=None)",
    "edit": "(source, *, bind=None, fix=None, insert=None, layouts=None, metadata=None, rename=None, shapes=None, strip=False, types=None, verify=False)",
    "extract": "(source, *, inputs=(), outputs=None, verify=False)",
    "for_each": "(source, *, opset=None, over=None, verify=False)",
    "inline": "(source, *, expand=(), keep=(), max_nodes=20000000, only=(), opset=None, verify=False)",
    "load": "(path)",
    "loop": "(step, *, carry=None, collect=None, count=None, dedupe=True, empty=(), index=None, opset=None, until=None, verify=False)",
    "lower": "(source, *, allow=None, forbid=(), opset=None, verify=False)",
    "op": "(op_type, *, domain='', opset=21, **attributes)",
    "outline": "(source, *, scopes=(), verify=False)",
    "parse": "(text, *, opset=21)",
    "replace": "(source, replacements, *, verify=False)",
    "simplify": "(source, *, verify=False)",
    "split": "(source, *, after=(), allow=None, forbid=(), max_bytes=None, stages=None, verify=False)",
    "switch": "(condition, *, dedupe=True, opset=None, optional=(), otherwise, then, verify=False)",
    "verify": "(model, *, atol=None, custom_ops=(), dims=None, inputs=None, rtol=None, strict=False)",
    "Diff.as_data": "(self)",
    "Diff.first": "field",
    "Diff.matches": "field",
    "Diff.reason": "field",
    "Model.report": "property",
    "Model.save": "(self, path, *, external_data=None, max_data_bytes=None)",
    "Model.to_proto": "(self)",
    "Part.inputs": "property",
    "Part.name": "property",
    "Part.outputs": "property",
    "Pipeline.add": "(self, name, source, inputs=None)",
    "Pipeline.build": "(self, *, dedupe=True, merge_common=False, opset=None, outputs=None, verify=False)",
    "Pipeline.input": "(self, name)",
    "Pipeline.op": "(self, op_type, *inputs, domain='', opset=21, outputs=1, **attributes)",
    "Value.cast": "(self, dtype)",
    "Verification.differences": "field",
    "Verification.reason": "field",
    "Verification.shown": "field",
    "Verification.verified": "property",
}
ERRORS = {
    "LinkError": [ValueError],
    "InvalidModelError": [onnxlink.LinkError, onnx.checker.ValidationError],
    "VerificationError": [onnxlink.LinkError],
    "LinkWarning": [UserWarning],
}
COMPARING = "--inputs --dim --rtol --atol"
DELIVERY = f"--out -o --simplify --ir-version --external-data --no-external-data --data-file --max-data-size --dry-run --diagram --json --quiet -q --verify --no-verify {COMPARING} --strict --no-strict --custom-ops"
LINKING = (
    "--wire --share --input --cast --each --output --opset --dedupe --no-dedupe --merge-common"
)
COMMANDS = {
    "chain": f"models {LINKING} {DELIVERY}",
    "link": f"models {LINKING} {DELIVERY}",
    "switch": f"condition then otherwise --optional --opset --dedupe --no-dedupe {DELIVERY}",
    "extract": f"source --from --to --opset {DELIVERY}",
    "split": f"source more --after --stages --max-size --allow --forbid --opset {DELIVERY}",
    "edit": f"source --fix --shape --bind --insert --type --layout --cast --rename --meta --strip --opset {DELIVERY}",
    "replace": f"source pairs --opset {DELIVERY}",
    "convert": f"source --opset --ml-opset {DELIVERY}",
    "inline": f"source --only --keep --expand --opset --max-nodes {DELIVERY}",
    "outline": f"source --scope --opset {DELIVERY}",
    "simplify": f"source --opset {DELIVERY}",
    "lower": f"source --allow --forbid --opset {DELIVERY}",
    "inspect": "model --values --scopes --allow --forbid --json",
    "diff": f"a b {COMPARING} --custom-ops --json",
}


def describe(member):
    if isinstance(member, property):
        return "property"
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(member).parameters.values()]
    by_position = [p for p in bare if p.kind < p.KEYWORD_ONLY]
    by_name = sorted(set(bare) - set(by_position), key=lambda p: (p.kind, p.name))
    return str(inspect.Signature(by_position + by_name))


def test_signatures():
    found = {}
    for name in set(onnxlink.__all__) - ERRORS.keys():
        member = getattr(onnxlink, name)
        if inspect.ismodule(member):
            found |= {
                f"{name}.{inner}": describe(getattr(member, inner))
                for inner in member.__all__
                if inner != "ConvertError"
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
    assert onnxlink.version_converter.ConvertError.__bases__ == (onnxlink.LinkError, RuntimeError)


def test_commands_and_flags():
    found = {
        name: " ".join(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))
        for name, command in typer.main.get_command(application()).commands.items()
    }
    assert found == COMMANDS
