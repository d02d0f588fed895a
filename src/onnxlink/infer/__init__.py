"""The one engine for element types, sizes and small values. Ask it through `facts.Facts`.

Take an attention layer that joins a cache to new keys, and then flattens the heads:

    k    = Concat<axis=1>(past, new)   # past: float[batch,p,2,8]   new: float[batch,s,2,8]
    dims = Shape<end=2>(k)
    to   = Concat<axis=0>(dims, [-1])
    y    = Reshape(k, to)

`facts.known("y")` infers just the nodes that lead to `y`, in order:

    past, new   [b0,p,2,8], [b1,s,2,8]   Each free axis of an input is a symbol, whatever its name.
    k           [b0,p + s,2,8]           The rule adds sizes, and notes that b0 must equal b1.
    dims        holds b0, p + s          A small tensor's elements are followed, as sizes too.
    to          holds b0, p + s, -1
    y           [b0,p + s,16]            16*b0*(p + s) divided by b0*(p + s) is 16.

Expressions have a canonical form, so `==` proves that two sizes are equal. `!=` proves nothing: use
`differ` and `at_most`. A size that no rule can work out gets a new symbol, and so is known again
when it comes back through a Shape.

    sizes, formulas         the expressions, and their text
    rules/, values          the shapes and the elements that each operator gives
    operators               one node: its rule, or else onnx's inference of that node
    control                 If, Loop and Scan. A carried size holds if the body gives it back.
    calls                   what a body asks of its call. Calls that answer alike share the result.
    facts, context          the walk. It remembers outcomes, so equal layers cost little.
    declared, constraints   declarations, and element types that are traced back from readers
"""
