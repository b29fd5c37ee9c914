"""The structures and signatures of the C code in c/, as ctypes needs them."""

from ctypes import POINTER, Structure, c_bool, c_float, c_int32, c_int64, c_void_p
from typing import Any


def _struct(*runs: tuple[Any, str]) -> Any:
    """Each run is a type, and the names of the successive fields that have it."""
    fields = [(name, kind) for kind, names in runs for name in names.split()]
    return type("Struct", (Structure,), {"_fields_": fields})


Layer = _struct((c_int64, "columns depth"), (c_void_p, "panels scales bias"), (c_int32, "format"))
Attention = _struct(
    (c_int64, "rows heads width capacity queries length"),
    (c_void_p, "query"),
    (c_int64, "query_stride"),
    (c_void_p, "keys_values bias"),
    (c_int64 * 4, "bias_strides"),
    (c_void_p, "places slots"),
    (c_float, "scale"),
    (c_void_p, "output"),
)
Causal = _struct(
    (c_int64, "rows heads groups width prompt_capacity output_capacity length window"),
    (c_void_p, "query"),
    (c_int64, "query_stride"),
    (c_void_p, "prompts outputs spans slots"),
    (c_float, "scale cap"),
    (c_void_p, "output"),
    (c_int64, "longest"),
    (c_bool, "failed"),
)

Scaling = _struct((c_void_p, "weight bias"))
Sublayer = _struct((Scaling, "norm"), (POINTER(Layer), "projection output"))
Stack = _struct(
    (c_int64, "layers"),
    (POINTER(Sublayer), "sublayers"),
    (c_void_p, "embedding positions"),
    (Scaling, "first_norm last_norm"),
)
Transformer = _struct(
    (c_int64, "width heads head_width inner positions activation is_gated is_post_norm"),
    (c_float, "epsilon attention_scale embedding_scale output_scale"),
    (Stack, "encoder decoder"),
    (POINTER(POINTER(Layer)), "source_projections"),
)
Keys = _struct(
    (c_int64, "source_length capacity reach"),
    (POINTER(c_void_p), "sources"),
    (c_void_p, "source_bias bias caches"),
)
Preview = _struct(
    (c_int64, "vocabulary width wanted end_id"), (c_void_p, "weights scales bias states logits")
)

Beam = _struct((c_float, "total"), (c_int32, "node parent"))
Finished = _struct((c_float, "score total"), (c_int32, "node length"))
Sentence = _struct(
    (c_int32, "cap live first_row nodes finished listed"),
    (c_int32 * 3, "end_steps"),
    (c_float, "expected best_finished"),
    (c_bool, "is_decided has_failed"),
)
Search = _struct(
    (c_int64, "batch beam list_size room stop end_id is_cut_at_cap forbidden_count"),
    (c_float, "prune"),
    (POINTER(c_int64), "forbidden"),
    (c_void_p, "divisors offsets"),
    (POINTER(Sentence), "sentences"),
    (POINTER(Beam), "beams"),
    (POINTER(Finished), "lists"),
    (c_void_p, "nodes tokens parents owners"),
    (c_int64, "length vocabulary"),
    (c_void_p, "logprobs"),
)

_N, _ADDRESS = c_int64, c_void_p
# Each function's result, then its arguments
SIGNATURES: dict[str, list[Any]] = {
    "attend": [None, POINTER(Attention)],
    "attend_causal": [None, POINTER(Causal)],
    "packed_bytes": [_N, POINTER(Layer)],
    "scratch_floats": [_N, POINTER(Layer), _N],
    "narrowest_format": [c_int32, _ADDRESS, _N],
    "pack": [None, POINTER(Layer), _ADDRESS],
    "linear": [None, POINTER(Layer), _N, *[_ADDRESS] * 3],
    "log_softmax": [None, _N, _N, _ADDRESS],
    "normalise": [None, _N, _N, *[_ADDRESS] * 3, c_float, _ADDRESS],
    "activate": [None, _N, _N, _N, c_bool, _ADDRESS, _ADDRESS],
    "pass_floats": [_N, POINTER(Transformer), _N],
    "encode": [None, POINTER(Transformer), *[_N] * 3, *[_ADDRESS] * 3, _N, _N, *[_ADDRESS] * 3],
    "decode": [c_bool, POINTER(Transformer), POINTER(Keys), _N, _N, _N, *[_ADDRESS] * 6],
    "extend_ancestry": [c_bool, _N, _N, _ADDRESS, _ADDRESS, _N, _ADDRESS, _ADDRESS],
    "refine": [None, POINTER(Preview), _N],
    "advance": [_N, POINTER(Search), _ADDRESS, _N],
    "trace": [None, POINTER(Search), _N, POINTER(Finished), _ADDRESS, _ADDRESS],
}
