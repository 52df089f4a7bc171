# The documentation site. Build it with `zensical build --clean --strict`, or preview it with `zensical serve`.
site_name: edgeseg
site_description: Train leaf segmentation models, run them on field cameras and measure disease severity
strict: true

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false # the default fonts are loaded from another host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Overview: index.md
  - Getting started:
      - Installation: install.md
      - Tutorial: tutorial.md
  - Build a model:
      - Data: data.md
      - Splits: splits.md
      - Training: training.md
      - Few labels: few-labels.md
      - Labelling: labeling.md
      - Models: models.md
      - Export: export.md
  - Use a model:
      - Severity: severity.md
      - Image files: images.md
      - Running a model: inference.md
  - Field cameras:
      - Cameras: cameras.md
      - The recorder: recorder.md
      - A fleet: fleet.md
  - NVIDIA GPUs:
      - TensorRT: tensorrt.md
      - RTX: rtx.md
      - Jetson: jetson.md
  - Reference:
      - Commands: reference.md
      - Python API: api.md
      - Glossary: glossary.md
      - Architecture: architecture.md
  - Measurements:
      - Performance: performance.md
      - Experiments: experiments.md

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # parse the source without importing it, so the build needs no torch
            docstring_style: google
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
