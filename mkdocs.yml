site_name: Headrace
site_description: Feeds training loops from the files you already have.
site_dir: build/site
# So that the built site also opens from a disk.
use_directory_urls: false

# The site loads nothing from other hosts, so it has no web fonts, and no repo_url, which would ask for the stars.
theme:
  name: material
  font: false
  icon:
    logo: material/waves
  features: [content.code.copy, navigation.footer, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4
      # The same anchors as on GitHub, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks: [scripts/site_reference.py]

plugins:
  - search:
      # So that a search for `shuffle` finds `Dataset.shuffle`.
      separator: '[\s\-.,()=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/site_docstrings.py]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - installing.md
      - tutorial.md
      - from-dataloader.md
      - from-tf-data.md
  - Guides:
      - The basics:
          - chains.md
          - transforms.md
          - loader.md
          - frameworks.md
          - looking.md
      - Reading and writing data:
          - sources.md
          - tables.md
          - chunked-formats.md
          - deep-lake.md
          - remote.md
          - converting.md
      - Kinds of training:
          - vision.md
          - detection.md
          - views.md
          - episodes.md
          - video.md
          - audio.md
          - sequences.md
      - Going faster:
          - tuning.md
          - cache.md
          - gpu.md
          - executors.md
          - scale.md
          - bench.md
      - extending.md
  - Reference:
      - Overview and commands: reference.md
      - reference/readers.md
      - reference/dataset.md
      - reference/loader.md
      - reference/transforms.md
      - reference/values.md
      - reference/diagnosis.md
      - reference/base-classes.md
      - formats.md
  - Glossary: glossary.md
  - Performance: performance.md
  - Contributing:
      - contributing.md
      - architecture.md
      - testing.md
