"""The graphs of each built-in network, for every target and precision.

A trace takes seconds, so the tests of one network share a cached trace. Each network has its own xdist group.
"""

import functools

import numpy as np
import onnx
import pytest

pytest.importorskip("torch")

import torch

from edgeseg.artifacts.bundle import PRECISIONS, TARGETS
from edgeseg.artifacts.reference_outputs import compute_relative_error
from edgeseg.backends.pytorch import PyTorchRunner
from edgeseg.backends.registry import load_graph_runner
from edgeseg.core.model_spec import Classes, ModelSpec
from edgeseg.core.onnx_graph import OnnxGraph
from edgeseg.data.synthetic import generate_leaf_image
from edgeseg.export.compatibility import find_target_violations
from edgeseg.export.operator_rewrites import replace_dynamic_kernel_convolutions
from edgeseg.export.recipe import Recipe
from edgeseg.export.torch_export import export_network_graph
from edgeseg.export.variants import VariantBuilder
from edgeseg.models.registry import build_network
from edgeseg.quantization.config import CalibrationConfig

VARIANT_INPUT_SIZE = (96, 128)
MAIN_NETWORKS = [
    pytest.param(name, marks=pytest.mark.xdist_group(f"variants-{name}"))
    for name in ("edge", "ffae-unet-16", "ehpnet-resnet18")
]
PARITY_INPUT_SIZES = {
    "edge": [(224, 224), (320, 320), (352, 480)],
    "ffae-unet-16": [(224, 224), (352, 480)],
    "ehpnet-resnet18": [(224, 224), (352, 480)],
    "ehpnet-resnet50": [(64, 96)],
    "ehpnet-mobilenetv2": [(64, 96)],
    "ehpnet-vgg16": [(64, 96)],
}
RECIPE_NODE_NAMES = {
    "edge": {"stem/stem.0/Conv", "down.1/down.1.1/conv/Conv", "context/ReduceMax", "Resize_2", "scores"},
    "ffae-unet-16": {"down.1/faa/out/out.0/Conv", "normalise/Mul", "head/Mul_2", "head/image_norm/Conv"},
    "ehpnet-resnet18": {
        "encoder/layer2/layer2.0/downsample/downsample.0/Conv",
        "centre/centre.1/centre.1.1/ConvTranspose",
        "decoder.0/decoder.0.1/Conv_1",
        "hefm.0/channel/channel.2_1/Conv",
    },
}


def generate_images(image_shape, count):
    return np.stack([generate_leaf_image(seed, image_shape)[0] for seed in range(count)])


def compute_scores(graph, image, backend="onnxruntime"):
    return load_graph_runner(graph.model.SerializeToString(), backend, "cpu").run_batch([image])[0]


@functools.cache
def get_network(name):
    """Return an untrained network with the batch statistics of leaf images, so that every layer affects the scores."""
    torch.manual_seed(0)
    network = build_network(ModelSpec(name, Classes(("a", "b", "c")), (64, 64)))
    torch.optim.swa_utils.update_bn([torch.from_numpy(generate_images(VARIANT_INPUT_SIZE, 8))], network)
    return network.eval()


@functools.cache
def get_variant_builder(name):
    graph = export_network_graph(get_network(name), VARIANT_INPUT_SIZE)
    return VariantBuilder(graph, generate_images(VARIANT_INPUT_SIZE, 4), Recipe(), CalibrationConfig())


@pytest.mark.parametrize(
    ("name", "input_size"),
    [
        pytest.param(name, (height, width), id=f"{name}-{height}x{width}")
        for name, input_sizes in PARITY_INPUT_SIZES.items()
        for height, width in input_sizes
    ],
)
def test_export_network_graph_matches_pytorch(name, input_size):
    graph = export_network_graph(get_network(name), input_size)
    assert find_target_violations(graph, "jetson") == []
    assert "BatchNormalization" not in {node.op_type for node in graph.nodes}
    image = generate_images(input_size, 1)[0]
    expected = PyTorchRunner(get_network(name)).run_batch([image])[0]
    for backend in ("onnxruntime", "openvino"):
        assert compute_relative_error(compute_scores(graph, image, backend), expected) < 1e-3


@pytest.mark.parametrize("name", MAIN_NETWORKS)
def test_export_network_graph_keeps_the_node_names_that_recipes_use(name):
    assert RECIPE_NODE_NAMES[name] <= {node.name for node in get_variant_builder(name).fp32_graph.nodes}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", MAIN_NETWORKS)
def test_build_graph_returns_a_valid_graph_for_the_target_and_precision(name, target, precision):
    graph = OnnxGraph(get_variant_builder(name).build_graph(target, precision))
    onnx.checker.check_model(graph.model, full_check=True)
    assert find_target_violations(graph, target) == []
    if precision == "int8":
        assert graph.compute_int8_share() >= 0.8
    else:
        assert graph.compute_int8_share() == 0


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", MAIN_NETWORKS)
def test_build_graph_returns_gpu_graphs_that_tensorrt_builds(name, precision):
    pytest.importorskip("tensorrt_rtx")
    from edgeseg.backends.tensorrt.builder import EngineBuildRequest, build_engine

    builder = get_variant_builder(name)
    distinct_graphs = {builder.build_graph(target, precision).SerializeToString() for target in ("rtx", "jetson")}
    for graph in distinct_graphs:
        assert len(build_engine(EngineBuildRequest(name, graph, precision, target_architecture="sm89"))) > 100_000


@pytest.mark.xdist_group("variants-ffae-unet-16")
def test_build_graph_gives_concatenated_tensors_one_scale():
    graph = OnnxGraph(get_variant_builder("ffae-unet-16").build_graph("jetson", "int8"))
    concat_nodes = [
        node
        for node in graph.nodes
        if node.op_type == "Concat" and graph.find_producer(node.input[0], "DequantizeLinear")
    ]
    assert len(concat_nodes) >= 4
    for node in concat_nodes:
        assert len({float(graph.get_constant(graph.producers[name].input[1])) for name in node.input}) == 1


@pytest.mark.xdist_group("variants-ehpnet-resnet18")
def test_export_network_graph_folds_constant_of_shape():
    graph = get_variant_builder("ehpnet-resnet18").fp32_graph
    assert "ConstantOfShape" not in {node.op_type for node in graph.nodes}


@pytest.mark.xdist_group("variants-ehpnet-resnet18")
def test_replace_dynamic_kernel_convolutions_computes_the_same_scores_with_constant_kernels():
    graph = get_variant_builder("ehpnet-resnet18").fp32_graph
    rewritten = OnnxGraph(replace_dynamic_kernel_convolutions(graph))
    assert all(node.input[1] in rewritten.constants for node in rewritten.nodes if node.op_type == "Conv")
    image = generate_images(VARIANT_INPUT_SIZE, 1)[0]
    assert compute_relative_error(compute_scores(rewritten, image), compute_scores(graph, image)) < 1e-4
