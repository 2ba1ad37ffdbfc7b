"""Writes a model in other programs' formats. docs/export.md says what each of them promises."""
