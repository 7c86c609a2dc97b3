"""A command replaces only what it wrote, keeps finished work, has one writer, and cleans up.

Every command writes inside `claim_files`, `claim_file_tree` or `claim_directory`.
"""

from earthshine.common.outputs.directory_claim import claim_directory
from earthshine.common.outputs.file_claim import FileClaim, claim_files
from earthshine.common.outputs.journal import Journal, open_journal
from earthshine.common.outputs.locks import get_side_path, lock_output
from earthshine.common.outputs.tree_claim import TreeClaim, claim_file_tree

__all__ = [
    "FileClaim",
    "Journal",
    "TreeClaim",
    "claim_directory",
    "claim_file_tree",
    "claim_files",
    "get_side_path",
    "lock_output",
    "open_journal",
]
