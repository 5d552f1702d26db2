"""The allocation table and its migrations."""
