site_name: jars
site_description: Evolution strategies for control policies in JAX
site_dir: build/site
exclude_docs: tools/
hooks: [docs/tools/hooks.py]
watch: [jars, CHANGELOG.md]

# `mkdocs build --strict` fails on each of these.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Its fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/tools/docstrings.py]
            # Several arguments may share one line of a docstring.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            filters: ["!^_", "^__call__$"]

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - guides/train.md
      - guides/python.md
      - guides/evaluate.md
      - guides/own-robot.md
      - guides/walking.md
      - guides/own-environment.md
      - guides/other-libraries.md
      - guides/goals.md
      - guides/games.md
      - guides/not-learning.md
      - guides/tune.md
      - guides/ppo.md
      - guides/compare.md
      - guides/export.md
      - guides/optimize.md
      - guides/own-learner.md
      - guides/physics.md
      - guides/scaling.md
  - Concepts:
      - concepts/search.md
      - concepts/policies.md
      - concepts/engines.md
      - concepts/glossary.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/runs.md
      - reference/api.md
      - reference/tasks.md
      - reference/environments.md
      - reference/walking.md
      - reference/strategies.md
      - reference/physics.md
      - reference/formats.md
      - reference/limits.md
  - Results:
      - Overview: results/index.md
      - results/no-tuning.md
      - results/learning.md
      - results/robots.md
      - results/goals-and-games.md
      - results/own-learners.md
      - results/speed.md
      - results/physics.md
  - Internals:
      - architecture.md
      - internals/lanes.md
      - internals/physics.md
  - repository/CHANGELOG.md
