"""Scoring queries against sampled rows of a table, and drawing the samples."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)
