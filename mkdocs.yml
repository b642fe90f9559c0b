site_name: jaxsel
site_description: Honest intervals for contrasts, with outcomes missing not at random
theme:
  name: material
  font: false
  features:
    - navigation.sections
    - content.code.copy
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
hooks:
  - docs/hooks.py
exclude_docs: hooks.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            members_order: source
            inherited_members: true
            heading_level: 3
nav:
  - Start:
      - A first analysis: index.md
      - Data and formulas: data.md
      - From R and Stata: from-r-and-stata.md
  - Fit a model:
      - Regression and random effects: regression.md
      - Selection and chosen treatments: selection.md
      - Repeated measures and imputation: repeated.md
      - Times to an event: survival.md
      - Your own model: own-models.md
      - Gallery of your own models: gallery.md
  - Analyse it:
      - Contrasts: contrasts.md
      - Intervals: intervals.md
      - Clusters and surveys: surveys.md
      - Diagnostics: diagnostics.md
      - Sensitivity analysis: sensitivity.md
      - Tables and plots: reports.md
  - Simulate:
      - Power and coverage: planning.md
      - Long runs: scale.md
  - Evidence:
      - Methods: methods.md
      - Validation against R: validation.md
      - Validity: validity.md
      - Speed: speed.md
  - Reference:
      - API: reference.md
      - Architecture: architecture.md
