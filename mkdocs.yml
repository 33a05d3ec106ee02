site_name: Flock
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/source_links.py]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
theme:
  name: readthedocs
  highlightjs: false  # It would come from another site.
markdown_extensions: [{pymdownx.highlight: {noclasses: true}}, pymdownx.superfences, tables, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Building: [agents.md, routers.md, patterns.md, running.md, check.md, journal.md, waiting.md, chat.md, search.md, documents.md, definitions.md]
  - Models: [models.md, cascade.md, learned-router.md, embedded-model.md, dspy.md]
  - Tools: [mcp.md, web-tools.md, sandbox.md, workspace.md]
  - Trying and testing: [command-line.md, batch-files.md, notebooks.md, viewer.md, traces.md, testing.md, evaluation.md]
  - In production: [serving.md, customers.md, trust.md, deploying.md, temporal.md, performance.md]
  - Other ways in: [folder-flows.md, google-drive.md, conversation-flows.md, workflows.md, migrating.md]
  - Reference: [reference.md, glossary.md, extending.md, architecture.md, contributing.md]
