import numpy as np
import pytest

from edgeseg.artifacts.agreement_criteria import AgreementCriteria
from edgeseg.core.model_spec import Classes

CLASSES = Classes(("background", "leaf", "lesion"), {"leaf": "leaf", "lesion": "lesion"}, ("lesion",))


def describe_failures(reference_counts, pixel_counts, intersections=None):
    criteria = AgreementCriteria(CLASSES, [reference_counts], min_iou=0.9, max_severity_difference=0.5)
    return "; ".join(criteria.iterate_failures(np.array([pixel_counts]), intersections and np.array([intersections])))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (([0, 990, 10], [0, 990, 10], [0, 985, 5]), "'lesion' agrees with the FP32 model at an IoU of 33.3%"),
        (([0, 990, 10], [0, 992, 8]), "IoU of 80.0%"),
        (([0, 800, 200], [0, 790, 210]), "severity differs from the FP32 model's by 1.00 points"),
        (([0, 1000, 0], [0, 900, 100]), "severity differs"),
    ],
    ids=["displaced-lesion", "smaller-area", "severity", "false-lesion"],
)
def test_iterate_failures_reports_disagreement(arguments, expected):
    assert expected in describe_failures(*arguments)


def test_iterate_failures_accepts_stray_pixel_of_absent_class():
    assert not describe_failures([0, 1000, 0], [0, 999, 1])
