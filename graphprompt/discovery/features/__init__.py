"""Embeds the images with a frozen or a trained model, and chooses between the two.

An `extractor` embeds an `image_set`, which gives one of the `candidates` for clustering. `training`
follows a `training_plan` with a `training_config`, and `judging` decides whether to keep the
trained model. `host_jobs` and `other_hosts` share the work between hosts. `predictor` loads the
kept model again to label new images.
"""
