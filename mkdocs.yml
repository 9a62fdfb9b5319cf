# The manual as a site. scripts/docs builds it.
site_name: sparsewire
site_description: Score text, tables and sparse matrices with scikit-learn models, on SageMaker or locally
site_dir: build/site
strict: true
use_directory_urls: false # so that links also work from a folder, with no server
hooks: [docs/site/hooks.py]
exclude_docs: /site/hooks.py
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # it would be fetched from Google
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)' # so that `sw.transform(` is found by "transform"
  - mkdocstrings:
      handlers:
        python:
          paths: [src, serve]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Recipes: [inherited.md, nightly.md, sparse.md, matching.md, endpoint.md, testing.md]
  - Guides: [jobs.md, models.md, sagemaker.md, data.md, training.md, stock-container.md, errors.md]
  - Reference:
      - api.md
      - commands.md
      - reading.md
      - scoring.md
      - server.md
      - formats.md
      - iam.md
      - limits.md
      - performance.md
  - Project: [changelog.md, development.md]
