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
  - Tutorial:
      - Overview: index.md
      - Your first network: tutorial.md
  - "Guides: games":
      - The mouse game: mouse.md
      - Generated and hard mazes: mazes.md
      - The hive game: hive.md
      - Two players: two-players.md
      - Changing a game: variants.md
      - Adding a game: new-game.md
  - "Guides: playing":
      - Rollouts and commands: rollouts.md
      - Search: search.md
      - How exploitable is a policy: exploit.md
      - Explaining a decision: explain.md
      - The browser page: ui.md
      - Python: python.md
      - Gymnasium and gymnax: gymnasium.md
  - "Guides: learning":
      - The network: model.md
      - Training: training.md
      - Sweeps and plots: sweeps.md
      - Your own algorithm: algorithms.md
      - Your own player and training loop: own-loop.md
      - Self-play: self-play.md
      - Evolution: evolution.md
  - "Guides: hardware":
      - GPUs, TPUs and clusters: accelerators.md
      - Export and the Pi: export.md
      - The battle AI: battle.md
  - Reference:
      - Glossary: glossary.md
      - Players and models: models.md
      - Performance: performance.md
      - API: api.md
      - Settings: settings.md
      - File formats: formats.md
      - Differences from the originals: differences.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md
