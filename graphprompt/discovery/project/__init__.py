"""A discovery's output folder: the store that holds its labels, and the files written from it.

`folder` names the files, and `record` describes discovery.json. `state` defines what the store
holds, and `store` keeps that in SQLite. `editing`, `undoing` and `intake` change it. `sheets`
writes the CSV files, and `sheet_rows` and `sheet_edits` read the user's changes in them. `contents`
identifies images, and `migration` opens a folder of any format.

These terms are used throughout:

- An image's *content* is a 64-bit digest of its file, or of its ready-made embedding.
- A *label* is a class that the user gave or confirmed. A *suggestion* comes from clustering. A
  *correction* is an edit by the user, which overrides the given label.
- An *entry* is a row of the table of classes. Entries with the same name form one class.
- A *draft* is a copy of the state that may be changed, and is then saved in one transaction.
- A *sheet* is assignments.csv or corrections.csv. Its *revision* is the number of the last edit
  that had been made when it was written.
"""
