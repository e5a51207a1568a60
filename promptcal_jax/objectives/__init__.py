"""Each method's loss for a whole stage, as one pure function.

An objective takes 2B rows for B images, with an image's two views side by side. That is the order
of `images.reshape(-1, *images.shape[2:])` for a batch [B, 2, ...], and the devices' rows then join
into the same global batch however many devices there are. Under `axis_name`, every device gets the
loss of the global batch.
"""
