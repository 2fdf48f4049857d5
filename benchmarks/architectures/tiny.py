"""Build a small random model, and an input for it, from nothing but its transformers type."""

import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

MAX_PARAMETERS = 50_000_000
BATCH, TOKENS, VOCABULARY = 2, 12, 400

_DEPTH = re.compile(
    r"(num|n)_(\w+_)?(layers?|blocks)|(en|de)coder_layers|depth|layers|\w+_num_hidden_layers"
)
_NOT_DEPTH = re.compile(r"conv|feat_extract|shared|nextn|mtp|dense|window|adapter|postnet|prenet")
_WIDTHS = {
    r"(\w+_)?hidden_size|d_model|n_embd|dim|embed_dim|emb_dim|hidden_dim|embedding_size": 64,
    r"(\w+_)?(intermediate_size|ffn_dim|ffn_hidden_size)|d_ff|d_inner|n_inner|dff": 64,
    r"(\w+_)?attention_heads|num_heads|n_heads?": 4,
    r"num_key_value_heads|num_kv_heads": 2,
    r"head_dim|d_kv|d_head|attention_head_size|kv_channels": 16,
    r"rotary_dim": 8,
}
# Rotary sections and the like may assume the real head size.
_WIDE_HEADS = {r"hidden_size": 256, r"num_attention_heads|num_key_value_heads": 2}
_COUNTS = {
    r"(\w+_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"(moe_)?num_(local_)?experts|n_routed_experts": 4,
    r"num_experts_per_tok|moe_top_?k|top_k_experts|moe_k": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"(\w+_)?(intermediate_size|ffn_dim|ffn_hidden_size)": 64,
}
_SIZES = ((_WIDTHS, 2), (_WIDTHS, 6), (_WIDE_HEADS, 4), ({}, 2), (_WIDTHS, None), ({}, None))


class UnknownInputs(Exception):
    """No other size would help."""


def model_classes():
    """One class for each model type: the bare model where there is one."""
    mappings = [modeling_auto.MODEL_MAPPING_NAMES]
    mappings += [
        table for name, table in vars(modeling_auto).items() if re.fullmatch("MODEL_.*_NAMES", name)
    ]
    classes = {}
    for mapping in mappings:
        for kind, names in mapping.items():
            if kind in transformers.CONFIG_MAPPING:
                classes.setdefault(kind, names if isinstance(names, str) else names[0])
    return dict(sorted(classes.items()))


def build(kind):
    """A model in eval mode and inputs that it accepts. Raises the last error if there is none."""
    cls = getattr(transformers, model_classes()[kind])
    config_class = transformers.CONFIG_MAPPING[kind]
    failure, tried = None, []
    for widths, depth in _SIZES:
        try:
            changes = _shrunk(config_class(), widths, depth)
            if changes in tried:
                continue
            tried.append(changes)
            model = _instantiate(cls, lambda changes=changes: config_class(**changes))
            inputs = _accepted_inputs(model)
        except UnknownInputs:
            raise
        except Exception as error:
            failure = failure or error
            continue
        if depth != 2 or any("ttention" in type(each).__name__ for each in model.modules()):
            return model, inputs
        if not re.search(r"layer_types|attn_layer|layers_block", str(model.config)):
            return model, inputs  # otherwise a hybrid, whose attention comes deeper
    raise failure or ValueError("no attention in the small model")


def run(model, inputs, **options):
    torch.manual_seed(0)  # some models draw masks or noise
    with torch.no_grad():
        return model(**{name: x.clone() for name, x in inputs.items()}, **options)


def _shrunk(config, widths, depth):
    values = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    rules, narrow = _COUNTS | widths, widths is _WIDTHS
    changes = {}
    for name, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            inner = _shrunk(value, widths, depth)
            changes[name] = _nested(value, inner)
        elif name in ("depths", "num_blocks") and isinstance(value, (list, tuple)):
            changes[name] = [min(each, 2) if type(each) is int else each for each in value]
        elif type(value) is not int:
            continue
        elif _DEPTH.fullmatch(name) and not _NOT_DEPTH.search(name):
            changes[name] = min(value, depth or value)
        elif name.endswith(("token_id", "token_index")) and value >= VOCABULARY:
            changes[name] = VOCABULARY - 1 - value % 97
        else:
            limits = [limit for pattern, limit in rules.items() if re.fullmatch(pattern, name)]
            changes |= {name: min(value, limits[0])} if limits else {}
    if narrow and "kv_lora_rank" in values:  # latent attention has no grouped heads
        changes |= {"num_key_value_heads": 4, "kv_lora_rank": 16}
        changes.pop("head_dim", None)
    if "attn_layer_indices" in values:
        changes["attn_layer_indices"] = [1]
    if "prediction_length" in values:
        changes["prediction_length"] = values["prediction_length"] or 4
    if "num_local_experts" in values or "num_experts" in values:
        changes["experts_implementation"] = "eager"  # the default one has no float64
    if narrow and values.get("sliding_window"):
        changes["sliding_window"] = 5
    return changes


def _nested(config, changes):
    """A sub-config keeps what its parent chose for it, except lists with an entry per layer."""
    depth = getattr(config, "num_hidden_layers", None)
    kept = {
        name: value
        for name, value in config.to_dict().items()
        if name != "transformers_version"
        and not (isinstance(value, list) and len(value) == depth and "layer" in name)
    }
    return kept | changes


def _instantiate(cls, make_config):
    with torch.device("meta"):
        size = sum(each.numel() for each in cls(make_config()).parameters())
    if size > MAX_PARAMETERS:
        raise MemoryError(f"it still has {size // 10**6} million parameters")
    torch.manual_seed(0)
    model = cls(make_config()).float().eval()
    # The usual start has almost uniform attention and closed gates, which would hide faults.
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point() and parameter.numel():
                fan_in = parameter[0].numel() if parameter.dim() > 1 else 0
                if fan_in > 1 and not parameter.abs().max() < 10:
                    parameter.zero_()  # left uninitialised
                if not fan_in and ((parameter > 0.01) & (parameter < 0.05)).all():
                    continue  # a scale that is stored small and multiplied up
                parameter.add_(torch.randn_like(parameter), alpha=fan_in**-0.5 if fan_in else 0.1)
    return model


def _accepted_inputs(model):
    failure = None
    for inputs in _candidate_inputs(model):
        try:
            run(model, inputs)
        except Exception as error:
            failure = error if failure is None or "input_ids" in inputs else failure
        else:
            return inputs
    if failure is None or "required positional argument" in str(failure):
        raise UnknownInputs("it needs an input of another kind")
    raise failure


def _candidate_inputs(model):
    """Text with each other kind of input, then each alone."""
    takes = inspect.signature(model.forward).parameters
    torch.manual_seed(1)
    ids = torch.randint(5, 90, (BATCH, TOKENS))
    mask = torch.ones_like(ids)
    mask[0, -3:] = 0
    text = {"input_ids": ids, "attention_mask": mask} if "input_ids" in takes else {}
    if "attention_mask" not in takes:
        text.pop("attention_mask", None)
    target = {"decoder_input_ids": ids[:, :7]} if "decoder_input_ids" in takes else {}
    others = list(_other_inputs(model.config, takes))
    for inputs in [text | other for other in others] + ([text, *others] if text else []):
        yield inputs | target


def _other_inputs(config, takes):
    def setting(*names, default):
        holders = [getattr(config, name, None) for name in config.sub_configs] + [config]
        values = (getattr(holder, name, None) for name in names for holder in holders)
        return next((value for value in values if value), default)

    if "grid_thw" in takes:  # two images, packed into one sequence of patches
        patch = (
            3 * setting("temporal_patch_size", default=1) * setting("patch_size", default=14) ** 2
        )
        grid = torch.tensor([[1, 4, 4], [1, 2, 4]])
        yield {next(iter(takes)): torch.randn(24, patch), "grid_thw": grid}
    elif "pixel_values" in takes or "pixel_values_videos" in takes:
        size = setting("image_size", default=128)
        size = tuple(size)[-2:] if isinstance(size, (list, tuple)) else (size, size)
        channels, frames = setting("num_channels", default=3), setting("num_frames", default=2)
        name = "pixel_values" if "pixel_values" in takes else "pixel_values_videos"
        small = [(128, 128)] if max(size) > 256 else []
        for shape in [*small, size] if max(size) <= 640 else small:
            yield {name: torch.randn(1 if max(shape) > 256 else BATCH, channels, *shape)}
        if max(size) <= 256:
            yield {name: torch.randn(1, frames, channels, *size)}
    if "input_values" in takes:
        yield {"input_values": torch.randn(BATCH, 4000)}
        yield {"input_values": torch.randn(BATCH, 1, 8000)}
        yield {"input_values": torch.randn(1, setting("max_length", default=1024), 128)}
    if "input_features" in takes:
        bins = setting("num_mel_bins", "feature_projection_input_dim", "feature_size", default=80)
        yield {"input_features": torch.randn(BATCH, 64, bins)}
        frames = 2 * setting("max_source_positions", default=32)
        yield {"input_features": torch.randn(BATCH, bins, min(frames, 3000))}
    if "past_values" in takes:
        length = setting("context_length", default=32)
        yield {"past_values": torch.randn(BATCH, length, setting("num_input_channels", default=1))}
