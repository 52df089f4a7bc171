"""The bundle format: a directory of ONNX graphs, with a manifest that describes them and lists each file's hash."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from platformdirs import user_cache_path

from edgeseg.artifacts.agreement_criteria import AgreementCriteria
from edgeseg.artifacts.shipped import SHIPPED_MODELS_DIRECTORY
from edgeseg.core.errors import EdgesegError
from edgeseg.core.filesystem import find_existing_ancestor
from edgeseg.core.hashing import compute_sha256
from edgeseg.core.metrics import IouScore, PixelCounts, SeverityError, ValidationScore
from edgeseg.core.model_spec import ModelOrigin, ModelSpec, SplitRecord
from edgeseg.core.serialization import decode_json, decode_versioned_json

BUNDLE_FORMAT_VERSION = 2
MANIFEST_FILENAME = "manifest.json"
MAX_MANIFEST_BYTES = 50_000_000
SPLIT_FILENAME = "split.json"
GRAPHS_DIRECTORY = "graphs"
REFERENCE_OUTPUTS_DIRECTORY = "answers"
ENGINES_DIRECTORY = "engines"
VERIFICATION_DIRECTORY = "verified"
AHEAD_OF_TIME_SUFFIX = "-ahead"
"""The suffix of the name of an engine that was built without its target GPU."""
TARGETS = ("cpu", "rtx", "jetson")
PRECISIONS = ("fp32", "fp16", "int8")
INPUT_TENSOR_NAME = "pixels"
OUTPUT_TENSOR_NAME = "scores"
FEATURES_TENSOR_NAME = "features"
"""The second output, which only the graphs of the `edge` networks have. See `ClassFeatures`."""
NODE_PART_SEPARATOR = "#"
"""When a node is replaced by several, each is named with the original name, this separator and a number."""
_DAMAGED_BUNDLE_HINT = "Copy the bundle again, or export it again."

BundleFilePath = Annotated[str, msgspec.Meta(pattern=r"^([\w-]+/)?[\w-]+\.\w+$")]
"""A path relative to the bundle directory. The pattern rejects any path that could leave that directory."""


class GateCriteria(msgspec.Struct, frozen=True, omit_defaults=True):
    """The criteria of the accuracy gate, which each variant must pass on the validation images."""

    reference_score: IouScore = msgspec.field(name="reference")
    """The score of the source model."""
    image_hashes: list[str] = msgspec.field(name="photos")
    """The content hashes of the validation images."""
    class_pixel_counts: list[int] = msgspec.field(name="labelled")
    """The number of ground-truth pixels of each class in the validation images."""
    max_drop: float
    """The allowed drop in mIoU, in percentage points."""
    max_class_drop: float
    """The allowed drop in the IoU of each class, in percentage points."""
    agreement: AgreementCriteria | None = None
    """The criteria for the model-labeled classes, if there are any."""

    def describe_failure(
        self, score: IouScore, pixel_counts: PixelCounts | None = None, intersections: PixelCounts | None = None
    ) -> str | None:
        """Return the reasons why a variant fails the gate, or None if it passes.

        Args:
            score: The variant's score.
            pixel_counts: The argument of `AgreementCriteria.iterate_failures`. It is required if `agreement` is set.
            intersections: The optional argument of that method.
        """
        # A class with no IoU to lose is not averaged. If no image has it, one stray pixel would change the divisor.
        drops = {name: iou - (score.iou[name] or 0) for name, iou in self.reference_score.iou.items() if iou}
        checks = [("mIoU", sum(drops.values()) / max(len(drops), 1), self.max_drop)]
        checks += [(f"the IoU of {name!r}", drop, self.max_class_drop) for name, drop in drops.items()]
        reasons = [
            f"{metric_name} drops {100 * drop:.2f} points (limit {limit:g})"
            for metric_name, drop, limit in checks
            if 100 * drop > limit
        ]
        if self.agreement:
            assert pixel_counts is not None
            reasons += self.agreement.iterate_failures(pixel_counts, intersections)
        return "; ".join(reasons) or None


class Variant(msgspec.Struct, frozen=True):
    """The model in one precision, for one target."""

    target: str
    precision: str
    graph_file: BundleFilePath = msgspec.field(name="graph")
    """Variants with identical graphs share one file."""
    reference_outputs_file: BundleFilePath = msgspec.field(name="answers")
    tolerance: float
    """The largest `ReferenceOutputs.compute_distance` that is accepted from another runtime."""
    int8_share: float
    """The fraction of the multiply-accumulates that run in INT8."""
    float_layers: tuple[str, ...] = msgspec.field(name="kept_float")
    """The layers that the accuracy gate or the recipe excluded from INT8 quantization."""
    fp32_nodes: tuple[str, ...] = msgspec.field(name="kept_fp32")
    """The nodes that must not run in FP16."""
    scores: Annotated[dict[str, IouScore], msgspec.Meta(min_length=1)]
    """The score in the accuracy gate, by backend. For rtx and jetson, it comes from a simulation on the CPU."""
    built_with: str | None = None
    """The TensorRT version that built an engine from the graph at export, if one was installed."""

    @property
    def name(self) -> str:
        return f"{self.target}-{self.precision}"


# The hash of the encoded manifest names a bundle's cache directory, so a new field must be omitted when absent.
class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    """The contents of `manifest.json`."""

    format: int
    edgeseg: str
    """The edgeseg version that exported the bundle."""
    spec: ModelSpec
    origin: ModelOrigin
    checkpoint_sha256: str
    gate: GateCriteria
    calibration: dict[str, str | float]
    variants: list[Variant]
    excluded_variants: dict[str, str] = msgspec.field(name="left_out")
    """The reason for the exclusion, by variant name."""
    reference_images: Annotated[list[BundleFilePath], msgspec.Meta(min_length=1)] = msgspec.field(name="questions")
    """The generated images that the reference outputs were computed from."""
    file_hashes: dict[BundleFilePath, str] = msgspec.field(name="files")
    """The SHA-256 of every exported file except the manifest."""
    severity_error: SeverityError | None = None
    """The error of the source model. None if it gives no severity, and in a bundle of edgeseg 0.1.0."""
    miou_confidence_interval: tuple[float, float] | None = None
    """The 95% interval of the source model's mIoU."""
    held_out_score: ValidationScore | None = None
    """The model's score from before it was trained on its validation images. It replaces the gate's as its quality."""

    def __post_init__(self) -> None:
        self.spec.classes.validate_score(self.gate.reference_score.iou, self.gate.class_pixel_counts)
        if score := self.held_out_score:
            self.spec.classes.validate_score(score.iou, score.class_pixel_counts)
        if self.gate.agreement and len(self.gate.agreement.reference_pixel_counts) != len(self.gate.image_hashes):
            raise ValueError("`reference_pixel_counts` is not for the gate's images")


@dataclass(frozen=True)
class Bundle:
    """A bundle directory and its decoded manifest. The other files are read on demand."""

    path: Path
    manifest: Manifest

    @property
    def spec(self) -> ModelSpec:
        return self.manifest.spec

    @property
    def origin(self) -> ModelOrigin:
        return self.manifest.origin

    @property
    def split_record(self) -> SplitRecord:
        return decode_json(
            self.read_file(SPLIT_FILENAME), SplitRecord, self.path / SPLIT_FILENAME, _DAMAGED_BUNDLE_HINT
        )

    def get_local_directories(self, name: str) -> tuple[Path, Path]:
        """Return the two possible locations of the device-specific directory `name`, in lookup order.

        The first is in the user's cache, for a read-only or shipped bundle. The second is inside the bundle.
        """
        manifest_hash = compute_sha256(msgspec.json.encode(self.manifest))
        return user_cache_path("edgeseg") / name / manifest_hash[:16], self.path / name

    def get_writable_directory(self, name: str) -> Path:
        """Return the one of `get_local_directories` that new files must be written to."""
        cache_directory, bundle_subdirectory = self.get_local_directories(name)
        is_shipped = self.path.resolve().parent == SHIPPED_MODELS_DIRECTORY
        if is_shipped or not os.access(find_existing_ancestor(bundle_subdirectory), os.W_OK):
            return cache_directory
        # The cache directory is read first, so if it exists, stale files in it would hide newer ones in the bundle.
        return cache_directory if cache_directory.exists() else bundle_subdirectory

    def read_file(self, relative_path: str) -> bytes:
        """Return the contents of a file in the bundle.

        Raises:
            EdgesegError: The file is missing, or does not match its hash in the manifest.
        """
        path = self.path / relative_path
        if not path.is_file():
            raise EdgesegError(f"{path} is missing. {_DAMAGED_BUNDLE_HINT}")
        data = path.read_bytes()
        if compute_sha256(data) != self.manifest.file_hashes.get(relative_path):
            raise EdgesegError(
                f"{path} is damaged: it does not match its hash in {MANIFEST_FILENAME}. {_DAMAGED_BUNDLE_HINT}"
            )
        return data

    def verify_file_hashes(self) -> None:
        """Raise an `EdgesegError` if any file that the manifest lists is missing or damaged."""
        for relative_path in self.manifest.file_hashes:
            self.read_file(relative_path)


def open_bundle(directory: Path) -> Bundle:
    """Read the manifest in `directory`. Raise an `EdgesegError` if it is damaged or has a newer format."""
    path = directory / MANIFEST_FILENAME
    if (size_bytes := path.stat().st_size) > MAX_MANIFEST_BYTES:
        raise EdgesegError(
            f"{path} has {size_bytes:,} bytes, but the limit is {MAX_MANIFEST_BYTES:,}. {_DAMAGED_BUNDLE_HINT}"
        )
    manifest = decode_versioned_json(path.read_bytes(), Manifest, BUNDLE_FORMAT_VERSION, path, _DAMAGED_BUNDLE_HINT)
    return Bundle(directory, manifest)
