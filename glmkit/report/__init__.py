"""Results as text, HTML, Markdown, LaTeX and plots, from plain values."""
