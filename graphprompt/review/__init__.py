"""Reviewing a discovery in the browser, and sorting its images into folders.

`folder` opens the discovery, `grouping` says which image is where, `advice` what deserves a look,
and `workspace` applies edits. `reading` and `routes` offer these to the page in static/, and
`server` listens.
"""
