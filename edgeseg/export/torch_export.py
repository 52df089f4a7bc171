"""Conversion of torch modules to ONNX models with fixed shapes."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from edgeseg.artifacts.bundle import FEATURES_TENSOR_NAME, INPUT_TENSOR_NAME, OUTPUT_TENSOR_NAME
from edgeseg.artifacts.checkpoint import Checkpoint
from edgeseg.artifacts.reference_outputs import compute_relative_error
from edgeseg.backends.onnxruntime import create_session
from edgeseg.core.errors import EdgesegError, UsageError
from edgeseg.core.onnx_graph import OnnxGraph
from edgeseg.core.types import Size
from edgeseg.export.graph_optimization import (
    EXPORT_IR_VERSION,
    EXPORT_OPSET,
    finalize_graph,
    fold_constants,
    suppress_output,
)
from edgeseg.export.node_names import rename_tensors
from edgeseg.export.pooling_translations import translate_adaptive_average_pooling, translate_adaptive_max_pooling
from edgeseg.models.edge import EdgeNet
from edgeseg.models.weights import load_network

MAX_TRACE_ERROR = 1e-2
"""The maximum relative error between a module and its ONNX model, on an input that was not used for tracing."""
# For uneven windows, torch's exporter unrolls the average into thousands of nodes, and rejects the maximum.
_OPERATOR_TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._adaptive_avg_pool2d.default: translate_adaptive_average_pooling,
    torch.ops.aten.adaptive_max_pool2d.default: translate_adaptive_max_pooling,
}


class _ScoresSelector(nn.Module):
    """Wraps a network that returns a tensor, a sequence or a mapping, and returns only the class scores."""

    def __init__(self, network: nn.Module, output_name: str | None = None) -> None:
        super().__init__()
        self.network = network
        self.output_name = output_name

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = self.network(pixels)
        if isinstance(outputs, Mapping):
            if self.output_name not in (None, *outputs):
                raise UsageError(f"The module has no output {self.output_name!r}. It has: {', '.join(outputs)}.")
            return outputs[self.output_name or next(iter(outputs))]
        return outputs if isinstance(outputs, Tensor) else outputs[0]


class _FeatureSelector(nn.Module):
    """Wraps an `EdgeNet`, and returns its class scores and its pooled features."""

    def __init__(self, network: EdgeNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network(pixels, return_features=True))


def _trace_network(network: nn.Module, example_input: Tensor, *output_names: str) -> torch.onnx.ONNXProgram:
    with suppress_output():
        program = torch.onnx.export(
            network.eval(),
            (example_input,),
            input_names=[INPUT_TENSOR_NAME],
            output_names=list(output_names),
            opset_version=EXPORT_OPSET,
            dynamo=True,
            custom_translation_table=_OPERATOR_TRANSLATIONS,
            optimize=False,  # Fusion drops the module scopes that `rename_tensors` reads.
            verbose=False,
        )
    assert program is not None
    return program


def _optimize_program(program: torch.onnx.ONNXProgram) -> tuple[onnx.ModelProto, dict[str, str]]:
    """Return the optimized model, and the full name of each node by the name of its first output."""
    node_names = rename_tensors(program.model.graph)
    program.model.ir_version = EXPORT_IR_VERSION
    return fold_constants(program.model_proto), node_names


def export_network_graph(network: nn.Module, input_size: Size) -> OnnxGraph:
    """Return the FP32 graph of an edgeseg network, whose input is a uint8 tensor of shape (1, height, width, 3)."""
    example_input = torch.zeros(1, *input_size, 3, dtype=torch.uint8)
    if isinstance(network, EdgeNet):
        program = _trace_network(_FeatureSelector(network), example_input, OUTPUT_TENSOR_NAME, FEATURES_TENSOR_NAME)
    else:
        program = _trace_network(_ScoresSelector(network), example_input, OUTPUT_TENSOR_NAME)
    model, _ = _optimize_program(program)
    return finalize_graph(model)


def export_checkpoint_graph(checkpoint: Checkpoint) -> OnnxGraph:
    """Return the FP32 graph of a checkpoint's network, at the checkpoint's input size."""
    return export_network_graph(load_network(checkpoint), checkpoint.spec.input_size)


def _summarize_error(error: Exception) -> str:
    """Return the first line of the error's cause, without the page of debugging advice that torch appends."""
    return str(error.__cause__ or error).strip().partition("\n")[0].removesuffix(".")


def _contains_torchscript(module: object) -> bool:
    submodules = module.modules() if isinstance(module, nn.Module) else [module]
    return any(isinstance(submodule, torch.jit.ScriptModule | torch.jit.ScriptFunction) for submodule in submodules)


def _create_trace_error(module: object, input_size: Size, cause: Exception | None = None) -> EdgesegError:
    if cause is None or _contains_torchscript(module):
        reason = "it is or contains TorchScript, which torch.export does not support"
    else:
        reason = _summarize_error(cause)
    return EdgesegError(
        f"The module cannot be traced at {input_size[0]}x{input_size[1]}: {reason}. Export it to ONNX yourself, "
        "for example with torch.onnx.export(..., dynamo=False), and pass the path of the ONNX file as `model`."
    )


def export_torch_module(module: object, input_size: Size | None, output_name: str | None) -> onnx.ModelProto:
    """Convert a copy of a user's torch module to ONNX, and check that the result computes the same scores.

    Args:
        module: A module whose input is a float tensor of shape (batch, 3, height, width). It is not modified.
        input_size: The input height and width.
        output_name: The key of the class scores, if the module returns a mapping. None selects the first output.

    Raises:
        UsageError: `module` is not a torch module, `input_size` is None, or `output_name` is not among the outputs.
        EdgesegError: The module does not run at `input_size`, or `torch.export` cannot capture it correctly.
    """
    if input_size is None:
        raise UsageError(
            "`model` is not a path, so the recipe's `model` must set `size` to the input height and width."
        )
    if isinstance(module, torch.jit.ScriptFunction):
        raise _create_trace_error(module, input_size)
    if not isinstance(module, nn.Module):
        raise UsageError(f"`model` must be a path or a torch module, got {type(module).__name__}.")
    trace_input, test_input = torch.rand(2, 1, 3, *input_size, generator=torch.Generator().manual_seed(0))
    # Copying, running and tracing all execute the user's code, which can raise any type of exception.
    try:
        network = _ScoresSelector(copy.deepcopy(module).cpu().float(), output_name).eval()
    except Exception as error:
        raise _create_trace_error(module, input_size, error) from None
    try:
        with torch.no_grad():
            expected = network(test_input).numpy().astype(np.float32)
    except UsageError:
        raise
    except Exception as error:
        raise EdgesegError(
            f"The module does not run on an input of shape {list(test_input.shape)}: {_summarize_error(error)}."
        ) from error
    try:
        program = _trace_network(network, trace_input, output_name or OUTPUT_TENSOR_NAME)
    except Exception as error:
        raise _create_trace_error(module, input_size, error) from None

    model, node_names = _optimize_program(program)
    for node in model.graph.node:
        node.name = node_names.get(node.output[0], node.name).replace("BatchNormalization", node.op_type)
    actual = create_session(model.SerializeToString()).run(None, {INPUT_TENSOR_NAME: test_input.numpy()})[0]
    relative_error = compute_relative_error(actual, expected)
    if relative_error > MAX_TRACE_ERROR:
        raise EdgesegError(
            f"The traced module's scores differ from the module's by {relative_error:.1%} "
            f"(limit {MAX_TRACE_ERROR:.0%}). Check whether the module branches on the values of its input."
        )
    return model
