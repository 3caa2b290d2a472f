"""Runs the tutorials' examples, and writes their printed output and figures into the manual.

An example's output goes in the `text` block that follows it. Each PNG file that an example saves
goes in docs/images. Pass the paths of some tutorials to update only those.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
# A fenced Python block, and the block of its output if it has one.
EXAMPLE_PATTERN = re.compile(
    r"^```python\n(?P<source>.*?)^```\n(?:\n```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE
)


def run_examples(markdown: str) -> str:
    """Runs the examples of `markdown` in order, and returns it with their current output."""
    namespace: dict[str, object] = {}

    def run_example(match: re.Match[str]) -> str:
        source = match["source"]
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            exec(source, namespace)
        output = "".join(f"{line.rstrip()}\n" for line in stdout.getvalue().splitlines())
        source_block = f"```python\n{source}```\n"
        return f"{source_block}\n```text\n{output}```\n" if output else source_block

    return EXAMPLE_PATTERN.sub(run_example, markdown)


def update_tutorial(page: Path) -> None:
    """Runs the examples of `page` in a temporary directory, and stores their output and figures."""
    markdown = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as working_directory:
        with contextlib.chdir(working_directory):
            updated_markdown = run_examples(markdown)
        for figure_path in Path(working_directory).glob("*.png"):
            figure_path.copy_into(DOCS_DIRECTORY / "images")
    page.write_text(updated_markdown, encoding="utf-8")


def main() -> None:
    """Updates the tutorials named on the command line, or all of them."""
    pages = [Path(argument) for argument in sys.argv[1:]]
    for page in pages or sorted(DOCS_DIRECTORY.glob("tutorials/*.md")):
        update_tutorial(page)


if __name__ == "__main__":
    main()
