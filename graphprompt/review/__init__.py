"""Reviewing a discovery in the browser, and sorting its images into folders.

`folder` opens the discovery, and a `snapshot` says which image is in which class. `advice` finds
the images that need attention, and `workspace` applies edits. `queries` and `routes` are the HTTP
API of the page in static/, and `server` runs it. `sorting` and `earlier_sort` write the folders.
"""
