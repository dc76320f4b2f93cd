site_name: mousehive
strict: true
use_directory_urls: false # so that the pages open from disk
exclude_docs: hooks/
hooks: [docs/hooks/repository.py, docs/hooks/settings.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # the site fetches nothing from the internet
  navigation_depth: 3
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: { noclasses: true }
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., pi]
          options:
            heading_level: 3
            members_order: source
            filters: ["!^_", "^__call__$"]
            separate_signature: true
            show_signature_annotations: true
            line_length: 90
            show_root_heading: true
            show_source: false
            show_bases: false
            show_overloads: false
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false } # `low, high:` names two

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Glossary: glossary.md
  - Games:
      - Mouse: mouse.md
      - Generated and hard mazes: mazes.md
      - Hive: hive.md
      - Two players: two-players.md
      - Adding a game: new-game.md
  - Playing:
      - Rollouts and commands: rollouts.md
      - Explaining a decision: explain.md
      - The page: ui.md
      - Python: python.md
      - Gymnasium: gymnasium.md
  - Learning:
      - The network: model.md
      - Training: training.md
      - Your own algorithm: algorithms.md
      - Self-play: self-play.md
      - Evolution: evolution.md
      - Search: search.md
  - Deploying:
      - Export: export.md
      - The battle AI: battle.md
  - Results:
      - Players and models: models.md
      - Performance: performance.md
      - Accelerators: accelerators.md
  - Reference:
      - API: api.md
      - Settings: settings.md
      - File formats: formats.md
      - Differences from the originals: differences.md
      - Changelog: CHANGELOG.md
  - Developing:
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
