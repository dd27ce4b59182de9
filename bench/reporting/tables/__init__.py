"""Tables as data, and their terminal, Markdown and LaTeX formats."""
