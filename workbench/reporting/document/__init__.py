"""The report that is exported for review, as Markdown, HTML or CSV."""
