"""The `Fit` that users hold: a thin front over `inference` and `report`, one file a subject.

A method imports the module that does its work when it is called, which keeps `import glmkit` quick.
"""
