# The manual as a site: `mkdocs serve`. Neither building it nor reading it fetches anything.
site_name: edge-sdk
site_description: Federated appliance recognition for real meters
site_dir: build/site
exclude_docs: "*.py*"
hooks: [docs/root_pages.py]
watch: [README.md, CHANGELOG.md]

theme:
  name: readthedocs
  highlightjs: false  # It would come from a CDN. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [site.css]

nav:
  - Overview: index.md
  - Start here: [start-home.md, start-fleet.md, start-research.md, start-sdk.md]
  - At home: [install.md, meter.md, sources.md]
  - Fleets: [fleet.md, privacy.md]
  - Research: [experiments.md, methods.md, results.md]
  - Programming: [extending.md, reference.md, api.md, contributing.md]
  - Changelog: changelog.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
