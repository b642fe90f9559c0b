site_name: jaxsel
site_description: Honest intervals for contrasts, with outcomes missing not at random
theme:
  name: material
  font: false
markdown_extensions:
  - tables
  - pymdownx.superfences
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
  - Getting started: index.md
  - Choosing an interval: intervals.md
  - Models: models.md
  - Copulas and costs: copulas.md
  - Treatments that people choose: treatment.md
  - Repeated measures: repeated.md
  - Random effects: random-effects.md
  - Times to an event: survival.md
  - Your own likelihood: own-models.md
  - Gallery of custom models: gallery.md
  - The speed of your own model: own-speed.md
  - Data: data.md
  - Contrasts: contrasts.md
  - Many contrasts: many-contrasts.md
  - Surveys and clusters: surveys.md
  - Diagnostics: diagnostics.md
  - Sensitivity analysis: sensitivity.md
  - Reference-based imputation: imputation.md
  - Reports and plots: reports.md
  - Tables for a paper: tables.md
  - Bootstrap: bootstrap.md
  - Coverage studies: coverage.md
  - Planning a trial: planning.md
  - GPU and clusters: scale.md
  - Methods: methods.md
  - Validity: validity.md
  - Speed: speed.md
  - Coming from R and Stata: from-r-and-stata.md
  - API reference: reference.md
  - Architecture: architecture.md
