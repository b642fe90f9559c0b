"""MkDocs hooks."""

import re


def on_page_content(html: str, **_: object) -> str:
    """GitHub needs a bar in a table's code to be escaped, and MkDocs would show the backslash."""
    return re.sub("<td.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)
