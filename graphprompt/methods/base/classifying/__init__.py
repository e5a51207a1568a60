"""Code shared by the methods that train on labelled images."""
