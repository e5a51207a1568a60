"""Reviewing a discovery in the browser, and sorting its images into folders.

`folder` reads and writes the discovery, `grouping` says which image is where, and `workspace`
applies edits. `routes` offers these to the page in static/, and `server` listens.
"""
