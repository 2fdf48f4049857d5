site_name: proattention
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences]
hooks: [scripts/docs_commands.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - concepts.md
  - choosing.md
  - Guides:
      - guides/defend.md
      - guides/repair.md
      - guides/certificates.md
      - guides/retrieval.md
      - guides/deployment.md
      - guides/evaluate.md
      - guides/data.md
      - guides/tune.md
      - guides/train.md
      - guides/explain.md
  - Tasks:
      - tasks/text.md
      - tasks/images.md
      - tasks/graphs.md
      - tasks/language-models.md
      - tasks/jailbreaks.md
  - Contributing:
      - extending.md
  - Results:
      - results/index.md
      - results/set-up.md
      - results/defences.md
      - results/paper.md
      - results/proattention.md
      - results/attacks.md
      - results/speed.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/formats.md
      - reference/proofs.md
      - reference/attacks.md
      - reference/baselines.md
      - reference/proattention.md
      - reference/operator.md
      - reference/supported-models.md
      - reference/gpu.md
      - reference/migration.md
