"""A model without its rows, as docs/saving.md describes, and the pickles of release 0.1.0."""
