"""The different ways in which people write one word or one date. Files and frames share these rules."""
