"""The HTML report of `edgeseg val`: the scores, a Bland-Altman plot, and the images with the largest errors."""

from pathlib import Path
from typing import Any

from edgeseg.artifacts.quality import describe_model_labeled_classes, describe_quality, get_model_qualities
from edgeseg.core.intervals import describe_miou_interval
from edgeseg.data.samples import Sample
from edgeseg.imaging.overlay import draw_overlay_thumbnail
from edgeseg.inference.segmenter import Segmenter
from edgeseg.inference.validation import Evaluation
from edgeseg.reporting.chart_axis import LinearAxis
from edgeseg.reporting.html import encode_data_uri, write_html_page

WORST_IMAGE_COUNT = 8
THUMBNAIL_SIDE_LENGTH = 520
STORED_EVALUATION_MESSAGE = (
    "These are the FP32 model's stored scores, from before it trained on those images. "
    "To score the final model, pass other labeled images with --data or --split."
)


def _build_bland_altman_plot(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return the points, horizontal lines and axes of the plot, or None if there is no severity agreement."""
    agreement = evaluation.severity
    if not agreement or evaluation.is_stored:
        return None
    points = [
        (image.ground_truth_percent + image.severity_error / 2, image.severity_error, image.sample.name)
        for image in evaluation.photos
        if image.severity_error is not None and image.ground_truth_percent is not None
    ]
    lines = {"bias": agreement.bias.value, "lower": agreement.lower_limit.value, "upper": agreement.upper_limit.value}
    x_limit = 1.05 * max(1, *(mean for mean, _, _ in points))
    y_limit = 1.15 * max(0.5, *(abs(error) for _, error, _ in points), *map(abs, lines.values()))
    return {
        "points": points,
        "lines": lines,
        "x": LinearAxis(0, x_limit, 56, 545),
        "y": LinearAxis(-y_limit, y_limit, 216, 12),
    }


def _encode_overlays(segmenter: Segmenter, sample: Sample) -> list[str]:
    """Return data URIs of the ground-truth overlay and the predicted overlay."""
    masks = sample.load_mask(), segmenter.predict(sample.image_path).mask
    return [encode_data_uri(draw_overlay_thumbnail(sample.image_path, mask, THUMBNAIL_SIDE_LENGTH)) for mask in masks]


def write_evaluation_report(path: Path, segmenter: Segmenter, evaluation: Evaluation, split: str) -> None:
    """Write the report to `path`. `segmenter` predicts the worst images again, as `evaluation` holds no masks."""
    worst_images = evaluation.photos[:WORST_IMAGE_COUNT]
    write_html_page(
        path,
        "evaluation",
        evaluation=evaluation,
        split=split,
        stored_message=STORED_EVALUATION_MESSAGE,
        interval_description=describe_miou_interval(
            evaluation.metrics.miou_confidence_interval, evaluation.metrics.photos
        ),
        describe_model_labeled_classes=describe_model_labeled_classes,
        models=segmenter.describe_models(),
        qualities=[(quality, describe_quality(quality)) for quality in get_model_qualities(segmenter.models)],
        plot=_build_bland_altman_plot(evaluation),
        worst_images=[(image, _encode_overlays(segmenter, image.sample)) for image in worst_images],
    )
