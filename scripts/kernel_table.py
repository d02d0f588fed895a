"""Print the table of what the installed onnxruntime runs on the CPU.

    python scripts/kernel_table.py > src/onnxlink/opsets/kernels.txt

Kernels come from its registry. Whether it can fall back on an operator's body is tried out.
"""

from collections import defaultdict
from itertools import groupby

import onnxruntime
from onnx import TensorProto, defs, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from onnxlink.graph import schemas

FIRST = {"": 7, "ai.onnx.ml": 1}
OPEN_ENDED = 2**31 - 1


def loads(node, inputs, versions):
    graph = helper.make_graph([node], "g", inputs, [helper.make_empty_tensor_value_info("y0")])
    imports = [helper.make_opsetid(*pair) for pair in versions.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common class
        return False if "NOT_IMPLEMENTED" in str(error) else None
    return True


def newest(domain):
    node = helper.make_node("Identity", ["x"], ["y0"])
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])]
    versions = range(FIRST[domain], schemas.newest_version(domain) + 1)
    return max(v for v in versions if loads(node, inputs, {"": 17, domain: v}))


def elements(types):
    return frozenset(t[7:-1] for t in types if t.startswith("tensor("))


def kernel_rows(kernels, schema):
    """A kernel whose range is open serves only the version that it starts at."""
    rows = []
    for kernel in kernels:
        first, last = kernel.version_range
        if first == schema.since_version or first < schema.since_version <= last < OPEN_ENDED:
            rows.append({name: elements(types) for name, types in kernel.type_constraints.items()})
    return rows


def body_row(schema, version, kernels):
    """The types of the first input, without a kernel, at which a plain node loads."""
    if not schema.inputs:
        return {}
    variable, served = schema.inputs[0].type_str, set()
    parameters = schema.inputs[: max(schema.min_input, 1)]
    names = [f"x{number}" for number in range(len(parameters))]
    node = helper.make_node(schema.name, names, ["y0"], domain=schema.domain)
    for element in elements(schema.inputs[0].types):
        if any(element in row.get(variable, [element]) for row in kernels):
            continue
        inputs = []
        for name, parameter in zip(names, parameters, strict=True):
            allowed = sorted(elements(parameter.types))
            own = element if element in allowed else allowed[-1]
            inputs.append(
                helper.make_tensor_value_info(name, getattr(TensorProto, own.upper()), [2] * 4)
            )
        # A node that is refused for another reason says nothing against the body.
        if loads(node, inputs, {"": 17, schema.domain: version}) is not False:
            served.add(element)
    return {variable: frozenset(served)} if served else None


def joined(rows):
    """Rows that differ in one type variable become one."""
    for variable in sorted({name for row in rows for name in row}):
        groups = defaultdict(list)
        for row in rows:
            groups[
                variable in row, frozenset((n, t) for n, t in row.items() if n != variable)
            ].append(row)
        rows = [
            group[0] | {variable: frozenset().union(*(row[variable] for row in group))}
            if has
            else group[0]
            for (has, _), group in groups.items()
        ]
    return rows


def spelt(kind, row):
    return " ".join([kind, *(f"{n}={','.join(sorted(t))}" for n, t in sorted(row.items()))])


def operator_lines(domain, op_type, versions, kernels):
    def rows_at(version):
        if (schema := schemas.schema_at(domain, op_type, version)) is None:
            return []
        rows = joined(kernel_rows(kernels, schema))
        body = body_row(schema, version, rows) if schemas.has_body(schema) else None
        return sorted(spelt("kernel", row) for row in rows) + (
            [] if body is None else [spelt("body", body)]
        )

    for rows, run in groupby(versions, rows_at):
        first, *later = run
        yield from (
            f"{domain}.{op_type} {first} {max([first, *later])} {row}".lstrip(".") for row in rows
        )


def lines():
    registry = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            registry[kernel.domain, kernel.op_name].append(kernel)
    yield f"# onnxruntime {onnxruntime.__version__}, written by scripts/kernel_table.py"
    yield "# operator, first and last opset, how it runs, and the element types that it then takes"
    for domain, first in FIRST.items():
        versions = range(first, newest(domain) + 1)
        for op_type in sorted({s.name for s in defs.get_all_schemas() if s.domain == domain}):
            yield from operator_lines(domain, op_type, versions, registry[domain, op_type])


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    print("\n".join(lines()))
