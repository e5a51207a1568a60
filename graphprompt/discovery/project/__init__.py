"""The one home of a discovery's labels, and the files that are written from it.

`state` says what is stored, and `store` keeps it in SQLite. `editing`, `undoing` and `intake`
change a draft of it. `sheets` writes the CSV files, whose changes `sheet_rows` and `sheet_edits`
read. `contents` tells images apart, and `migration` opens a folder of any format.
"""
