site_name: recsys_emb
strict: true
use_directory_urls: false
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/hooks.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py:Docstrings]
            filters: ["!^_", "!^(without|set_freeze|extra_repr|reset_parameters|describe_.*|looks_ahead|subject|events)$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options:
              warn_unknown_params: false  # several may share a line
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Guide:
      - guide/start.md
      - guide/data.md
      - guide/recommend.md
      - guide/cold-start.md
      - guide/tuning.md
      - guide/evaluate.md
      - guide/production.md
      - guide/embeddings.md
      - guide/scaling.md
      - guide/tables-and-text.md
      - guide/custom.md
  - benchmarks.md
  - Reference:
      - reference/api.md
      - reference/api-evaluation.md
      - reference/api-estimators.md
      - reference/api-core.md
      - reference/command-line.md
      - reference/http.md
      - reference/input.md
      - reference/model-file.md
      - reference/limits.md
      - reference/migrating.md
  - Internals:
      - internals/algorithms.md
      - internals/estimators.md
      - internals/architecture.md
