"""What the methods that train on labelled images share."""
