"""Two models that should compute the same, value by value."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from onnx import TensorProto, ValueInfoProto

from onnxlink.graph.calls import callee_id, function_id
from onnxlink.graph.edit import move_contents
from onnxlink.graph.index import Index
from onnxlink.graph.walk import by_name
from onnxlink.infer.facts import Facts
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.origins.single import variant
from onnxlink.rewrite.branches import Lifter
from onnxlink.verifying.distance import Precision, Tolerance
from onnxlink.verifying.flat import flat
from onnxlink.verifying.forcing import Counterpart, counterparts
from onnxlink.verifying.inputs import required_inputs
from onnxlink.verifying.locating import Location, Locator
from onnxlink.verifying.pairing import Pairing
from onnxlink.verifying.runtime import Runtime
from onnxlink.verifying.traits import NONE, Trait, precision_of, traits_in
from onnxlink.verifying.trials import Trial

_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16
_MOST_SCORES = 16


@dataclass
class ModelPair:
    a: Artifact
    b: Artifact
    renamed: Mapping[str, str] = field(default_factory=dict)  # inputs and outputs, from a to b

    @cached_property
    def pairing(self) -> Pairing:
        ends = [(own.name, self.renamed.get(own.name, own.name)) for own in _ends(self.a)]
        in_b = by_name(_ends(self.b))
        return Pairing(self.a, self.b, {own: other for own, other in ends if other in in_b})

    @cached_property
    def scores(self) -> dict[str, str]:
        """The floats that labels and other whole-number outputs are decided from, from a to b."""
        facts = Facts.of_model(self.a.skeleton)
        outputs = [value.name for value in self.a.graph.output]
        pending = [name for name in outputs if facts.element_type(name) not in (0, *_FLOATS)]
        seen, found = set(outputs), dict[str, str]()
        while pending and len(found) < _MOST_SCORES:
            name = pending.pop()
            node = facts.index.producer(name)
            if node is None or not self.pairing.have_one_operator(name):
                continue
            for other in [n for n in (*node.input, *node.output) if n and n not in seen]:
                seen.add(other)
                if facts.element_type(other) not in _FLOATS:
                    pending.append(other)
                elif self.pairing.have_one_operator(other):
                    found[other] = self.pairing.pairs[other]
        return found

    @cached_property
    def unrelated_outputs(self) -> list[str]:
        """Those of `a` that follow from an input for which `b` has another one."""
        own = {self.renamed.get(v.name, v.name): v.name for v in self.a.graph.input}
        required = {value.name for value in required_inputs(self.a.graph)}
        if all(value.name in own for value in required_inputs(self.b.graph)):
            return []
        alone = {own[name] for name in own.keys() - by_name(self.b.graph.input)} & required
        following = Index(self.a.graph).depending_on(alone)
        return [name for name in by_name(self.a.graph.output) if name in following]

    def counterpart(self, key: Hashable) -> Counterpart | None:
        """What `b` has for the If or Loop of `a` that a coverage knows by this key."""
        return self._counterparts.get(key)

    def name_in_a(self, name: str) -> str:
        """Of an input, an output or a score of `b`."""
        return self._back.get(name, name)

    def locate(
        self, names: Collection[str], trial: Trial, runtime: Runtime, tolerance: Tolerance
    ) -> Location | None:
        """Where they first differ on the way to these outputs or scores of `b`."""
        runtime.release()
        feeds = self.feeds_of_a(trial.drawn), trial.replay.feeds
        locator = Locator(self.pairing, runtime, feeds, tolerance, self._precisions())
        return locator.first_on_the_way_to(list(map(self.name_in_a, names)))

    def feeds_of_a(self, drawn: Values) -> Values:
        inputs = by_name(self.a.graph.input)
        return {name: value for name, value in drawn.items() if name in inputs}

    def stopped_at(self, message: str) -> str | None:
        """The value of `a` for the node of `b` that an error of onnxruntime names."""
        nodes = [n for n in self.b.graph.node if n.name and f"Name:'{n.name}'" in message]
        made = {name for node in nodes for name in node.output}
        return next((own for own, other in self.pairing.pairs.items() if other in made), None)

    def opened(self, location: Location, trial: Trial, runtime: Runtime) -> ModelPair | None:
        """Both models, with the call inlined or the If replaced by the branch that was taken."""
        a, b, node = self.a, self.b, location.node
        if callee_id(node) in map(function_id, a.skeleton.proto.functions):
            return ModelPair(variant(a, flat(a)), variant(b, flat(b)), self.renamed)
        if node.op_type != "If" or not self.pairing.have_one_operator(location.value):
            return None
        try:
            own = _with_branch(a, location.value, self.feeds_of_a(trial.drawn), runtime)
            other = _with_branch(b, self.pairing.pairs[location.value], trial.replay.feeds, runtime)
        except CannotRun:
            return None
        return ModelPair(own, other, self.renamed)

    def _precisions(self) -> dict[str, Precision]:
        """A step of quantization counts as a difference here."""
        own, other = traits_in(self.a), traits_in(self.b)
        return {
            name: precision_of((own.get(name, NONE) | other.get(twin, NONE)) & ~Trait.QUANTIZED)
            for name, twin in self.pairing.pairs.items()
        }

    @cached_property
    def _counterparts(self) -> dict[Hashable, Counterpart]:
        return {(self.a, number): each for number, each in enumerate(counterparts(self.a, self.b))}

    @cached_property
    def _back(self) -> dict[str, str]:
        return {other: own for own, other in (*self.scores.items(), *self.renamed.items())}


def _ends(model: Artifact) -> list[ValueInfoProto]:
    return [*model.graph.input, *model.graph.output]


def _with_branch(model: Artifact, value: str, feeds: Values, runtime: Runtime) -> Artifact:
    """The model with the If that makes `value` replaced by the branch that `feeds` take."""
    skeleton = model.skeleton.copy()
    index = Index(skeleton.proto.graph)
    node = index.nodes[index.producers[value]]
    is_true = runtime.run(model, model.name, feeds, node.input[:])[node.input[0]].all()
    lifter = Lifter(index.graph)
    branch = lifter.branch(node, bool(is_true), index.graph)
    move_contents(branch, index.graph)
    index.splice({index.producers[value]: branch.node})
    lifter.restore_names()
    return variant(model, skeleton)
