"""The config.json of a tiny model of each layout. A new family adds one here."""

from benchmarks.random_checkpoint import write_checkpoint

_VIT = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "patch_size": 4,
    "image_size": 8,
}
_TIMM = {"pretrained_cfg": {"input_size": [3, 8, 8], "mean": [0.5] * 3, "std": [0.25] * 3}}
_TIMM_VIT = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 4, "img_size": 8}
CONFIGS = {
    "dinov2": {"model_type": "dinov2", **_VIT, "mlp_ratio": 2, "use_swiglu_ffn": True},
    "clip": {"model_type": "clip", "vision_config": _VIT, "projection_dim": 12},
    "siglip": {"model_type": "siglip", "vision_config": _VIT},
    "dinov3": {"model_type": "dinov3_vit", **_VIT, "num_register_tokens": 2},
    "timm_vit": {"architecture": "vit_small_patch14_reg4_dinov2", "model_args": _TIMM_VIT, **_TIMM},
    "resnet": {
        "model_type": "resnet",
        "embedding_size": 8,
        "hidden_sizes": [8, 16],
        "depths": [1, 1],
        "layer_type": "bottleneck",
    },
    "timm_resnet": {
        "architecture": "resnet18",
        "model_args": {"layers": [1, 1], "channels": [4, 8]},
        **_TIMM,
    },
}


def saved(folder, name, seed=0):
    """Writes random weights, and an image processor for 8 px."""
    write_checkpoint(folder, CONFIGS[name], seed=seed)
    (folder / "preprocessor_config.json").write_text('{"size": 8, "image_mean": 0.4}')
    return folder
