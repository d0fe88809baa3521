"""Columns of any data frame as numbers, logicals or factor codes, and rows in blocks."""

from glmkit.frames.blocks import Blocks, LocalBlocks
from glmkit.frames.columns import Column, Factor, Logical
from glmkit.frames.frame import Frame, read_frame

__all__ = ["Blocks", "Column", "Factor", "Frame", "LocalBlocks", "Logical", "read_frame"]
