"""Selection of the layers and activations that get Q/DQ nodes, under the quantization policy of a target."""

from collections.abc import Collection
from dataclasses import dataclass, field

from onnx import NodeProto

from edgeseg.core.onnx_graph import CONVOLUTION_OPS, OnnxGraph, get_node_attribute


@dataclass(frozen=True)
class QuantizationPolicy:
    """The number formats and the layer selection rules that suit a target's INT8 kernels."""

    signed_activations: bool
    """Whether activations are symmetric int8. Otherwise, they are uint8 with a zero point."""
    weight_bits: int
    min_channels: int
    """Layers with fewer input or output channels remain in float."""
    quantize_outputs: bool
    """Whether each layer's output is quantized as well as its input."""


# Without VNNI, x86 CPUs sum pairs of products in 16 bits, which 8-bit weights overflow. 7-bit weights never overflow.
CPU_POLICY = QuantizationPolicy(signed_activations=False, weight_bits=7, min_channels=3, quantize_outputs=True)
TENSORRT_POLICY = QuantizationPolicy(signed_activations=True, weight_bits=8, min_channels=16, quantize_outputs=False)

MIN_QUANTIZED_OUTPUT_CHANNELS = 8
"""An output with fewer channels holds class scores or attention gates, and rounding those would change the mask."""
_RANGE_PRESERVING_OPS = ("AveragePool", "Concat", "DepthToSpace", "MaxPool", "Resize")


@dataclass
class QdqPlacement:
    """The weights and activations of a graph that are to be quantized."""

    quantized_layers: list[str] = field(default_factory=list)
    """The names of the nodes whose weights are quantized."""
    quantized_inputs: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of a node name and the name of a tensor that the node reads through a Q/DQ pair."""
    scale_groups: dict[str, set[str]] = field(default_factory=dict)
    """For each quantized tensor, all tensors that share its scale, including itself."""

    def add_quantized_input(self, node: NodeProto, tensor: str) -> None:
        self.quantized_inputs.add((node.name, tensor))
        self.scale_groups.setdefault(tensor, {tensor})

    def share_scale(self, tensors: Collection[str]) -> None:
        """Merge the scale groups of `tensors`."""
        merged_group = set().union(*(self.scale_groups[tensor] for tensor in tensors))
        self.scale_groups |= dict.fromkeys(merged_group, merged_group)


def _is_quantizable(graph: OnnxGraph, node: NodeProto, policy: QuantizationPolicy) -> bool:
    if node.op_type not in CONVOLUTION_OPS or node.input[1] not in graph.constants:
        return False
    input_shape = graph.shapes[node.input[0]]
    output_shape = graph.shapes[node.output[0]]
    kernel_shape = graph.shapes[node.input[1]][2:]
    has_enough_channels = input_shape[1] >= policy.min_channels and (
        output_shape[1] >= max(policy.min_channels, MIN_QUANTIZED_OUTPUT_CHANNELS)
        or (policy.quantize_outputs and input_shape[1] >= MIN_QUANTIZED_OUTPUT_CHANNELS)
    )
    is_strip = min(kernel_shape) == 1 and max(kernel_shape) > 1
    is_grouped_transposed = node.op_type == "ConvTranspose" and get_node_attribute(node, "group", 1) != 1
    return has_enough_channels and input_shape[2:] != (1, 1) and not is_strip and not is_grouped_transposed


def find_quantizable_layers(graph: OnnxGraph, policy: QuantizationPolicy) -> list[NodeProto]:
    """Return the convolutions that benefit from INT8 under `policy`, in execution order."""
    return [node for node in graph.nodes if _is_quantizable(graph, node, policy)]


def _get_activated_tensor(graph: OnnxGraph, tensor: str) -> str:
    """Return the output of the Relu or Clip that is the only consumer of `tensor`, or else `tensor`."""
    consumers = graph.consumers[tensor]
    return consumers[0].output[0] if len(consumers) == 1 and consumers[0].op_type in ("Relu", "Clip") else tensor


def _quantize_range_preserving_nodes(graph: OnnxGraph, placement: QdqPlacement) -> None:
    """Quantize the inputs of each range-preserving node whose output is read only in INT8, with the output's scale."""
    # The reverse order keeps a chain of such nodes in INT8 from end to end.
    for node in reversed(graph.nodes):
        output = node.output[0]
        if node.op_type not in _RANGE_PRESERVING_OPS or output not in placement.scale_groups:
            continue
        if any((consumer.name, output) not in placement.quantized_inputs for consumer in graph.consumers[output]):
            continue
        inputs = list(node.input if node.op_type == "Concat" else node.input[:1])
        if all(tensor in graph.producers for tensor in inputs):
            for tensor in inputs:
                placement.add_quantized_input(node, tensor)
            placement.share_scale([output, *inputs])


def plan_qdq_placement(graph: OnnxGraph, policy: QuantizationPolicy, keep_float: Collection[str] = ()) -> QdqPlacement:
    """Select the weights and activations to quantize. The layers that `keep_float` names remain in float."""
    placement = QdqPlacement()

    def quantize_for_all_consumers(tensor: str) -> None:
        for consumer in graph.consumers[tensor]:
            if consumer.name not in keep_float:
                placement.add_quantized_input(consumer, tensor)

    def quantize_residual_additions(output: str) -> None:
        for consumer in graph.consumers[output]:
            skip_tensors = [tensor for tensor in consumer.input if tensor != output and tensor in graph.producers]
            if consumer.op_type == "Add" and skip_tensors and graph.shapes[skip_tensors[0]] == graph.shapes[output]:
                if (consumer.name, output) not in placement.quantized_inputs or policy.quantize_outputs:
                    placement.add_quantized_input(consumer, skip_tensors[0])
                if policy.quantize_outputs:
                    quantize_for_all_consumers(_get_activated_tensor(graph, consumer.output[0]))

    for layer in find_quantizable_layers(graph, policy):
        if layer.name in keep_float:
            continue
        placement.quantized_layers.append(layer.name)
        placement.add_quantized_input(layer, layer.input[0])
        if policy.quantize_outputs:
            quantize_for_all_consumers(layer.input[0])
            if graph.shapes[layer.output[0]][1] < MIN_QUANTIZED_OUTPUT_CHANNELS:
                continue
            quantize_for_all_consumers(_get_activated_tensor(graph, layer.output[0]))
        quantize_residual_additions(layer.output[0])

    # DepthToSpace only rearranges values, so quantizing its output adds no error, and its consumers share one pair.
    # An output of the graph is dequantized anyway, so its consumers read it in float.
    output_names = {value.name for value in graph.model.graph.output}
    for node in graph.nodes:
        is_inner_rearrangement = node.op_type == "DepthToSpace" and node.output[0] not in output_names
        if is_inner_rearrangement and (node.name, node.input[0]) in placement.quantized_inputs:
            quantize_for_all_consumers(node.output[0])

    _quantize_range_preserving_nodes(graph, placement)
    return placement
