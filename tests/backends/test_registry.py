"""Adding a backend takes one descriptor and one registry entry."""

import subprocess
import sys

import numpy as np
import pytest
from helpers.cli import run_cli

from edgeseg import Segmenter
from edgeseg.backends.descriptor import Backend
from edgeseg.backends.onnxruntime import create_session
from edgeseg.backends.registry import BACKENDS
from edgeseg.data.synthetic import generate_leaf_image


@pytest.fixture
def example_backend_inputs(monkeypatch, empty_cache):
    """Register the CPU backend "example", and return the list of the inputs that its runners receive."""
    received_inputs = []

    class ExampleRunner:
        gpu = None
        concurrency = 1

        def __init__(self, graph, options):
            self._session = create_session(graph, options.thread_count)

        def run_batch(self, inputs):
            received_inputs.extend(inputs)
            return [self._session.run(None, {"pixels": image[None]})[0][0] for image in inputs]

        def run_feature_batch(self, inputs):
            return [(scores, None) for scores in self.run_batch(inputs)]

        def close(self):
            del self._session

    backend = Backend(
        name="example",
        distributions=("onnxruntime",),
        get_unavailable_reason=lambda: None,
        graph_targets=("cpu",),
        load_graph=ExampleRunner,
    )
    monkeypatch.setitem(BACKENDS, backend.name, backend)
    return received_inputs


def test_segmenter_predicts_with_a_registered_backend(example_backend_inputs, bundle_directory):
    image, _ = generate_leaf_image(0, (64, 96))
    with Segmenter(bundle_directory, "onnxruntime", "fp32") as segmenter:
        expected_mask = segmenter.predict(image).mask
    with Segmenter(bundle_directory, "example", "fp32") as segmenter:
        example_backend_inputs.clear()  # Loading ran the self-test.
        mask = segmenter.predict(image).mask
    assert segmenter.backend == "example"
    assert len(example_backend_inputs) == 1
    assert np.array_equal(mask, expected_mask)


@pytest.mark.parametrize("backend", ["example", "auto"])
def test_verify_tests_a_registered_backend(example_backend_inputs, bundle_directory, backend):
    result = run_cli("verify", bundle_directory, backend=backend, precision="fp32").assert_success()
    assert "cpu-fp32 on example" in result.output
    assert example_backend_inputs


def test_registry_import_loads_no_heavy_library():
    script = "import sys, edgeseg.backends.registry; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "cv2", "onnxruntime", "openvino", "torch", "cuda", "tensorrt"}.isdisjoint(module_names)
