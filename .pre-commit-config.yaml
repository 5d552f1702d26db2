# CI's linters, from the environment that scripts/test makes.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(labpod_spawner/|pyproject\.toml)
        pass_filenames: false
      - id: lint-imports
        name: import rules
        entry: .venv/bin/lint-imports
        language: system
        files: ^(labpod_spawner/|pyproject\.toml)
        pass_filenames: false
