"""The exported file: a network between steps that scale the image and make the labels.

Other programs run all of it. We run only the network, and do those steps faster ourselves.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from braidseg.checksum import metadata_to_seal, read_verified, sealed
from braidseg.errors import UserError
from braidseg.scaling import GRID, HALVINGS, InputSize
from braidseg.spec import ModelSpec

OPSET = 18  # TensorRT has been reported to compute GridSample wrongly at 20
FILE_INPUT, NETWORK_INPUT, NETWORK_OUTPUT = "rgb", "scaled", "logits"
FIXED_MARK = "_fixed"  # a tensor of fixed files, which any optimiser folds away
CONTEXT = "context"  # all that a slow strand hands to the fast one
LAYER_TYPES = ("Conv", "ConvTranspose", "MatMul", "Gemm")


@dataclass(frozen=True)
class OnnxFile:
    network: onnx.ModelProto  # from scaled bytes to logits
    spec: ModelSpec
    params: int
    gmacs: float  # at the spec's input size

    @property
    def quantised(self) -> bool:
        return any(node.op_type == "QuantizeLinear" for node in self.network.graph.node)

    @property
    def layers(self) -> int:
        return sum(node.op_type in LAYER_TYPES for node in self.network.graph.node)

    @property
    def float_layers(self) -> int:
        nodes = self.network.graph.node
        rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        return sum(node.op_type in LAYER_TYPES and rounded.isdisjoint(node.input) for node in nodes)

    def parts(self) -> list[onnx.ModelProto]:
        """The network; or its slow strand and then the rest, which also takes the context."""
        if not _context_in(self.network):
            return [self.network]
        extract = onnx.utils.Extractor(self.network).extract_model
        return [
            extract([NETWORK_INPUT], [CONTEXT]),
            extract([NETWORK_INPUT, CONTEXT], [NETWORK_OUTPUT]),
        ]

    def to_model(self, fixed: bool) -> onnx.ModelProto:
        """With `fixed`, the file takes only the spec's size; otherwise any.

        TensorRT takes uint8 only as an input that is cast at once, or an output cast from floats.
        """
        size = self.spec.input_size
        if fixed:
            start = f"{FIXED_MARK} = Constant<value_ints = [{size.height}, {size.width}]>()"
            start += f"\n_size = Identity({FIXED_MARK})"
        else:
            start = f"_size = Shape<start = 1, end = 3>(rgb)\n{_scaling_steps(size)}"
        shape = f"1, {size.height}, {size.width}" if fixed else "1, height, width"
        frame = onnx.parser.parse_graph(
            f"""braidseg (uint8[{shape}, 3] rgb)
            => (uint8[{shape}] labels, float[1, {len(self.spec.labels)}, rows, columns] logits) {{
                {start}
                _leading = Shape<end = 2>(logits)
                _full_shape = Concat<axis = 0>(_leading, _size)
                _full = Resize<mode = "linear">(logits, , , _full_shape)
                _winners = ArgMax<axis = 1, keepdims = 0>(_full)
                _ids = Cast<to = 1>(_winners)
                labels = Cast<to = 2>(_ids)
            }}"""
        )
        steps, inner = list(frame.node), self.network.graph
        cut = next(i for i, node in enumerate(steps) if NETWORK_OUTPUT in node.input)
        graph = onnx.helper.make_graph(
            [*steps[:cut], *inner.node, *steps[cut:]],
            frame.name,
            frame.input,
            frame.output,
            inner.initializer,
            value_info=[*([] if fixed else inner.input), *_context_in(self.network)],
        )
        if fixed:
            _redirect(graph, NETWORK_INPUT, FILE_INPUT)
            _spell_out_resizes(graph)
        model = onnx.helper.make_model(
            graph, opset_imports=self.network.opset_import, ir_version=self.network.ir_version
        )
        cost = json.dumps({"params": self.params, "gmacs": self.gmacs})
        onnx.helper.set_model_props(model, metadata_to_seal(self.spec) | {"cost": cost})
        return model

    def to_bytes(self, fixed: bool) -> bytes:
        return sealed(self.to_model(fixed).SerializeToString())

    @classmethod
    def read(cls, path: Path) -> "OnnxFile":
        fix = "Copy or export it again."
        try:
            # From bytes, no external data is loaded, which could be any file on this machine.
            model = onnx.load_from_string(read_verified(path, fix))
        except DecodeError:
            raise UserError(f"{path} is damaged: it is not a whole ONNX file. {fix}") from None
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        spec = ModelSpec.from_metadata(metadata, path)
        tensors = {name for node in model.graph.node for name in node.output}
        if FIXED_MARK in tensors:
            _redirect(model.graph, FILE_INPUT, NETWORK_INPUT)
            shape: list[int | str] = [1, "scaled_height", "scaled_width", 3]
            model.graph.input[0].CopyFrom(
                onnx.helper.make_tensor_value_info(NETWORK_INPUT, onnx.TensorProto.UINT8, shape)
            )
        elif NETWORK_INPUT not in tensors:
            raise UserError(
                f"A tool has merged the scaling in {path} into its network. Other programs can "
                "run it; give braidseg the file as it was exported."
            )
        try:
            return cls(network_within(model), spec, **json.loads(metadata["cost"]))
        except (KeyError, ValueError):
            raise UserError(f"{path} is damaged: parts of it are missing. {fix}") from None


def is_ours(path: Path) -> bool:
    try:
        OnnxFile.read(path)
    except UserError:
        return False
    return True


def network_within(model: onnx.ModelProto) -> onnx.ModelProto:
    """Only the nodes and weights that lead from the scaled image to the logits."""
    return onnx.utils.Extractor(model).extract_model([NETWORK_INPUT], [NETWORK_OUTPUT])


def _redirect(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]


def _spell_out_resizes(graph: onnx.GraphProto) -> None:
    """ONNX Runtime's mobile checker takes an input that is left out for one of unknown shape."""
    graph.initializer.append(onnx.helper.make_tensor("_empty", onnx.TensorProto.FLOAT, [0], []))
    for node in graph.node:
        if node.op_type == "Resize":
            node.input[:] = [name or "_empty" for name in node.input]


def _context_in(network: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    return [value for value in network.graph.value_info if value.name == CONTEXT][:1]


def _scaling_steps(size: InputSize) -> str:
    """`InputSize.for_image` and `resize_rgb`, in ONNX's text form."""
    steps = [f"_working = Constant<value_ints = [{size.height}, {size.width}]>()"]
    if not size.exact:
        steps = [
            f"_area = Constant<value = double {{{size.height * size.width}.0}}>()",
            f"_grid = Constant<value = double {{{GRID}.0}}>()",
            "_sides = Cast<to = 11>(_size)",
            "_pixels = ReduceProd(_sides)",
            "_ratio = Div(_area, _pixels)",
            "_scale = Sqrt(_ratio)",
            "_exact = Mul(_sides, _scale)",
            "_cells = Div(_exact, _grid)",
            "_whole = Round(_cells)",
            "_snapped = Mul(_whole, _grid)",
            "_positive = Max(_snapped, _grid)",
            "_working = Cast<to = 7>(_positive)",
        ]
    steps += [
        "_channels = Constant<value_ints = [1, 3]>()",
        "_planes = Transpose<perm = [0, 3, 1, 2]>(rgb)",
        "_image0 = Cast<to = 1>(_planes)",
    ]
    for n, factor in enumerate(HALVINGS):
        steps += [
            f"_factor{n} = Constant<value_int = {factor}>()",
            f"_most{n} = Mul(_working, _factor{n})",
            f"_size{n} = " + (f"Min(_most{n}, _size)" if factor > 1 else f"Identity(_most{n})"),
            f"_shape{n} = Concat<axis = 0>(_channels, _size{n})",
            f'_image{n + 1} = Resize<mode = "linear">(_image{n}, , , _shape{n})',
        ]
    steps += [
        f"_rounded = Round(_image{len(HALVINGS)})",
        "_bytes = Cast<to = 2>(_rounded)",
        "scaled = Transpose<perm = [0, 2, 3, 1]>(_bytes)",
    ]
    return "\n".join(steps)
