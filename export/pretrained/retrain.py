"""Make the packaged weights of `edge` from the public datasets. Needs the `train` extra and transformers.

git clone https://github.com/pratikkayal/PlantDoc-Dataset
git clone https://github.com/esgario/lara2018
python export/pretrained/retrain.py PlantDoc-Dataset lara2018/segmentation/dataset --out runs/pretrained

The two files in OUT replace those in edgeseg/models/pretrained. OUT/leaves has SAM's masks for PlantDoc.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from library import Source, list_sources, load_image_library
from pretrain import pretrain_edge

from edgeseg.data.fingerprints import compute_fingerprint
from edgeseg.data.image_matches import MIN_DECODED_SIZE
from edgeseg.imaging.io import read_image
from edgeseg.models.teacher import download_backbone_weights


def write_fingerprints(sources: Iterable[Source], output_path: Path) -> None:
    """Write the fingerprints of the labeled images, by which `edgeseg train` keeps them out of a validation split."""
    images = (read_image(source.image_path, MIN_DECODED_SIZE)[0] for source in sources if source.load_labels)
    output_path.write_text("".join(sorted(f"{compute_fingerprint(image)}\n" for image in images)), "ascii")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plantdoc", type=Path, help="the PlantDoc-Dataset repository")
    parser.add_argument("lara2018", type=Path, help="the segmentation/dataset directory of the lara2018 repository")
    parser.add_argument("--out", type=Path, required=True, help="a new directory")
    parser.add_argument("--minutes", type=float, default=30, help="the training time (default: %(default)s)")
    parser.add_argument("--leaves", type=Path, help="the leaves directory of an earlier run, to skip SAM")
    parser.add_argument("--teacher-weights", type=Path, help="a local .safetensors file of DINOv2")
    options = parser.parse_args()
    if options.out.exists():
        sys.exit(f"{options.out} exists already. Choose another --out.")
    options.out.mkdir(parents=True)

    backbone_path = options.teacher_weights or download_backbone_weights()
    leaves_directory = options.leaves or options.out / "leaves"
    if not options.leaves:
        script_path = Path(__file__).with_name("label_leaves.py")
        subprocess.run([sys.executable, script_path, options.plantdoc, "--out", leaves_directory], check=True)
    directories = options.plantdoc, leaves_directory, options.lara2018
    write_fingerprints(list_sources(*directories), options.out / "edge-fingerprints.txt")
    pretrain_edge(load_image_library(*directories), backbone_path, options.minutes, options.out / "edge.safetensors")


if __name__ == "__main__":
    main()
