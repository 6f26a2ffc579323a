site_name: leaveout
site_description: Exact leave-one-out for about the price of one fit
strict: true

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Quick start: index.md
  - How good is my model?:
      - From a file: command.md
      - Coming from scikit-learn: scikit-learn.md
      - Which method will I get?: methods.md
      - Scores: scores.md
      - Time and space: time-and-space.md
      - Large data: large-data.md
  - How sure is that?:
      - Error bars: error-bars.md
      - Class shares: class-shares.md
      - Guarantees: guarantees.md
      - Stability: stability.md
  - What next?:
      - Columns, chance and more rows: questions.md
      - Predicting new rows: predicting.md
      - Storing models: stored.md
  - Examples:
      - A small study with repeated subjects: examples/repeated-subjects.md
      - A clinical model: examples/clinical.md
      - Calibrating a spectrometer: examples/spectra.md
      - Probing embeddings: examples/embeddings.md
      - Signing off a model: examples/sign-off.md
  - Reference:
      - API: api.md
      - Notes: notes.md
      - Benchmarks: benchmarks.md
  - Inside:
      - Engines: engines.md
      - Nearest neighbours: neighbors.md
      - Kernels: kernels.md
      - Approximations: approximations.md
      - Theory: theory.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
