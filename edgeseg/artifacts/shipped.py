"""The bundles that are installed with the package. `--help` imports this module, so it has no heavy import."""

from pathlib import Path

SHIPPED_MODELS_DIRECTORY = Path(__file__).resolve().parent.parent / "shipped"
SHIPPED_MODEL_NAMES = tuple(sorted(path.parent.name for path in SHIPPED_MODELS_DIRECTORY.glob("*/manifest.json")))
