site_name: Photopeak
site_dir: build/site
use_directory_urls: false # so that the pages open from a folder, without a server
strict: true
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from elsewhere
extra_css:
  - manual.css
hooks:
  - scripts/manual_pages.py
nav:
  - index.md
  - Tutorials:
      - tutorial-design.md
      - tutorial-two-blocks.md
      - tutorial-gate.md
      - tutorial-imager.md
      - tutorial-timing.md
  - Guide:
      - commands.md
      - python.md
      - detectors.md
      - sources.md
      - positioning.md
      - export.md
      - lab.md
      - timing.md
      - imaging.md
      - imager.md
      - files.md
      - scale.md
  - Reference:
      - methods.md
      - options.md
      - api.md
  - Evidence:
      - physics.md
      - benchmarks.md
      - paper-annpet.md
      - paper-onchip.md
      - paper-imager.md
  - Changes:
      - architecture.md
      - changelog.md
