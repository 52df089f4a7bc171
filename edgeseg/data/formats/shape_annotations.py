"""Builds a dataset's annotations from the parsed shapes of its images, with one class map for all images."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec

from edgeseg.core.errors import EdgesegError
from edgeseg.core.model_spec import IGNORE_INDEX, ClassRole
from edgeseg.data.config import is_background
from edgeseg.data.formats.alignment import detect_exif_ignored
from edgeseg.data.formats.directory import DatasetDirectory
from edgeseg.data.formats.prelabel_markers import apply_prelabel_markers
from edgeseg.data.formats.rasterization import RasterizationSettings, rasterize_annotation
from edgeseg.data.formats.shape_attributes import apply_attribute_classes
from edgeseg.data.formats.shapes import EmptyShapeError, ImageAnnotation
from edgeseg.data.formats.unlabeled_images import select_unlabeled_images
from edgeseg.data.samples import DatasetAnnotations, LabeledImage

IGNORED_CLASS_NAME = "__ignore__"


def normalize_class_name(value: object) -> str:
    """Return `value` as a string in Unicode form NFC, without surrounding whitespace."""
    return unicodedata.normalize("NFC", str(value)).strip()


@contextmanager
def report_shape_errors(
    directory: DatasetDirectory, label_path: Path, shape_description: str, annotation: ImageAnnotation | None = None
) -> Iterator[None]:
    """Record an exception from parsing one shape as an issue of `directory`.

    A shape with no area causes a warning, and is recorded in `annotation`. An invalid shape is an error, because
    skipping it would mislabel its pixels.
    """
    try:
        yield
    except EmptyShapeError as error:
        directory.add_warning(label_path, f"has {shape_description}, which is skipped: it {error}.")
        if annotation:
            annotation.has_skipped_shapes = True
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        directory.add_error(label_path, f"has {shape_description}, which is invalid: {cause}. Correct or remove it.")


def _reject_repeated_images(directory: DatasetDirectory, annotations: Sequence[ImageAnnotation]) -> None:
    annotation_by_image: dict[Path, ImageAnnotation] = {}
    for annotation in annotations:
        first = annotation_by_image.setdefault(annotation.image_path, annotation)
        if first is not annotation and first.label_path == annotation.label_path:
            raise EdgesegError(
                f"{annotation.label_path} has two entries that refer to {annotation.image_path}. Remove one or, if "
                "they are different images, add each under the name that the label file uses."
            )
        if first is not annotation:
            raise EdgesegError(
                f"{annotation.image_path} is labeled in both {first.label_path} and {annotation.label_path}. "
                f"Remove one, or list the files to read in {directory.config_path}, for example: "
                f"labels: [{first.label_path.relative_to(directory.root).as_posix()}]"
            )


def _check_bounding_boxes(directory: DatasetDirectory, annotations: Sequence[ImageAnnotation]) -> None:
    """Unless the `boxes` key is set, reject a dataset that has only bounding boxes, and warn about one with some."""
    shapes = [shape for annotation in annotations for shape in annotation.shapes]
    if not shapes or directory.config.boxes:
        return
    if all(shape.is_bounding_box for shape in shapes):
        raise EdgesegError(
            f"{annotations[0].label_path} has only boxes, and no masks or polygons. Export it for segmentation or, "
            f"if the objects fill their boxes, add to {directory.config_path}: boxes: fill"
        )
    outlined_names = {shape.class_name for shape in shapes if not shape.is_bounding_box and not shape.is_rectangle}
    rectangle_names = {shape.class_name for shape in shapes if shape.is_rectangle}
    if rectangle_only_names := sorted(rectangle_names - outlined_names - {IGNORED_CLASS_NAME}):
        directory.add_warning(
            directory.root,
            f"has only rectangles for {', '.join(rectangle_only_names)}. "
            "If they are detection boxes, a model learns to predict boxes.",
        )
    for annotation in annotations:
        if box_count := sum(shape.is_bounding_box for shape in annotation.shapes):
            directory.add_warning(
                annotation.label_path,
                f"has {box_count} boxes without a mask on {annotation.image_path.name}, whose pixels are ignored. "
                f"To use them, add to {directory.config_path}: boxes: fill",
            )


def _find_used_classes(annotations: Sequence[ImageAnnotation]) -> dict[str, Path]:
    """Map each foreground class that a shape has to the first label file that uses the class."""
    label_path_by_class = {
        shape.class_name: annotation.label_path for annotation in reversed(annotations) for shape in annotation.shapes
    }
    return {
        name: label_path
        for name, label_path in label_path_by_class.items()
        if name != IGNORED_CLASS_NAME and not is_background(name)
    }


def _resolve_class_names(
    directory: DatasetDirectory, used_classes: Mapping[str, Path], class_order: Sequence[str]
) -> list[str]:
    """Return the configured classes or, if there are none, the used classes, with the background first.

    The background has no shapes, so class lists often omit it. It is added if it is missing.
    """
    config = directory.config
    listed_names = config.get_class_names()
    if not listed_names:
        listed_names = [name for name in dict.fromkeys([*class_order, *sorted(used_classes)]) if name in used_classes]
    background_name = next(filter(is_background, listed_names), "background")
    class_names = [background_name, *(name for name in listed_names if not is_background(name))]
    if config.names:
        remapped_names = [str(name) for group in (*config.merge.values(), config.ignore) for name in group]
        class_names += [
            name for name in dict.fromkeys(remapped_names) if name in used_classes and name not in class_names
        ]
    for name, label_path in used_classes.items():
        if name not in class_names:
            directory.add_error(
                label_path,
                f"has the class {name!r}. Add it to `names`, `merge` or `ignore` in {directory.config_path}.",
            )
    if len(class_names) > IGNORE_INDEX:
        raise EdgesegError(f"{directory.root} has {len(class_names)} class names, but the maximum is {IGNORE_INDEX}.")
    return class_names


def _create_rasterization_settings(
    directory: DatasetDirectory, class_names: list[str], exif_ignored: bool
) -> RasterizationSettings:
    class_id_by_name = {name: class_id for class_id, name in enumerate(class_names)}

    def get_ids_with_role(role: ClassRole) -> set[int]:
        return {class_id_by_name[name] for name in class_names[1:] if directory.config.get_class_role(name) == role}

    return RasterizationSettings(
        class_id_by_name=class_id_by_name,
        leaf_ids=get_ids_with_role("leaf"),
        lesion_ids=get_ids_with_role("lesion"),
        fill_boxes=directory.config.boxes == "fill",
        exif_ignored=exif_ignored,
    )


def _filter_unlabeled_images(
    directory: DatasetDirectory, annotations: Sequence[ImageAnnotation]
) -> list[ImageAnnotation]:
    """Remove the images that have no usable shapes, unless they are known to be all background."""
    skipped_paths = set()
    empty_paths = []
    for annotation in annotations:
        if annotation.shapes:
            continue
        if annotation.has_skipped_shapes:
            directory.add_warning(annotation.image_path, "has only shapes without an area, and is skipped.")
            skipped_paths.add(annotation.image_path)
        elif not (annotation.is_reviewed or annotation.is_accepted):
            empty_paths.append(annotation.image_path)
    skipped_paths |= select_unlabeled_images(directory, empty_paths)
    return [annotation for annotation in annotations if annotation.image_path not in skipped_paths]


def _is_model_labeled(annotation: ImageAnnotation) -> bool:
    """Return whether the image is marked as a prediction, or a person has drawn or changed none of its shapes."""
    has_only_predictions = {shape.is_predicted for shape in annotation.shapes} == {True}
    return annotation.is_model_labeled or (has_only_predictions and not annotation.is_accepted)


def build_dataset_annotations(
    directory: DatasetDirectory,
    annotations: Sequence[ImageAnnotation],
    class_order: Sequence[str] = (),
    tool_applies_exif: bool = False,
    auxiliary_paths: Collection[Path] = (),
) -> DatasetAnnotations:
    """Determine a dataset's classes, and give each image a function that rasterizes its shapes.

    Args:
        directory: The dataset, which receives the errors and warnings.
        annotations: The shapes of each image.
        class_order: The class names in the order of the label files. Other classes follow in alphabetical order.
        tool_applies_exif: Whether the format's labeling tool is known to apply EXIF orientation.
        auxiliary_paths: The image files that need no labels, such as previews.

    Raises:
        EdgesegError: An image is labeled twice, all shapes are bounding boxes, or there are too many classes.
    """
    _reject_repeated_images(directory, annotations)
    for annotation in annotations:
        apply_prelabel_markers(annotation)
    apply_attribute_classes(directory, annotations)
    _check_bounding_boxes(directory, annotations)
    class_names = _resolve_class_names(directory, _find_used_classes(annotations), class_order)
    canvas_size_getters = {
        annotation.image_path: partial(getattr, annotation, "canvas_size") for annotation in annotations
    }
    exif_ignored = detect_exif_ignored(directory, canvas_size_getters, tool_applies_exif)
    settings = _create_rasterization_settings(directory, class_names, exif_ignored)

    dataset_image_paths = set(directory.referable_image_paths)
    images = [
        LabeledImage(
            image_path=annotation.image_path,
            load_mask=partial(rasterize_annotation, annotation, settings),
            dataset_path=annotation.image_path
            if annotation.image_path in dataset_image_paths
            else annotation.label_path,
            split=annotation.split,
            is_model_labeled=_is_model_labeled(annotation),
        )
        for annotation in _filter_unlabeled_images(directory, annotations)
    ]
    annotated_paths = {annotation.image_path for annotation in annotations}.union(auxiliary_paths)
    for image_path in directory.image_paths:
        if image_path not in annotated_paths and directory.is_included(image_path):
            directory.add_warning(image_path, "has no labels, and is skipped.")
    return DatasetAnnotations(class_names, images)
