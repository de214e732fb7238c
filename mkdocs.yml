site_name: hosvd
site_description: Fast Tucker and CP decompositions of dense, sparse and distributed tensors

nav:
  - Home: index.md
  - Tucker: tucker.md
  - Compression: compression.md
  - CP: cp.md
  - PARAFAC2: parafac2.md
  - Coupled blocks: coupled.md
  - Scaling, error bars and features: studies.md
  - Labelled data: labels.md
  - Data with gaps: gaps.md
  - Sparse tensors: sparse.md
  - Long runs: long-runs.md
  - Distributed and out of core: distributed.md
  - Tags: tags.md
  - Command line: cli.md
  - Tensor files: files.md
  - MATLAB files: matlab.md
  - Tables: tables.md
  - From TensorLy or pyttb: migrating.md
  - Which options combine: combinations.md
  - Algorithms: algorithms.md
  - Accuracy and limits: accuracy.md
  - Performance: performance.md
  - Glossary: glossary.md
  - API: api.md
  - Architecture: architecture.md
  - Contributing: contributing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks:
  - tools/readme_page.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            allow_inspection: false
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
