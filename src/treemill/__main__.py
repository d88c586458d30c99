"""`python -m treemill` is the `treemill` command."""

from treemill.pipelines.cli import main

if __name__ == "__main__":
    main()
