"""The structures and signatures of the C code in c/, as ctypes needs them."""

from ctypes import POINTER, Structure, c_bool, c_float, c_int32, c_int64, c_void_p
from typing import Any


def _struct(*runs: tuple[Any, str]) -> Any:
    """Each run is a type, and the names of the successive fields that have it."""
    fields = [(name, kind) for kind, names in runs for name in names.split()]
    return type("Struct", (Structure,), {"_fields_": fields})


Layer = _struct((c_int64, "columns depth"), (c_void_p, "panels scales bias"), (c_int32, "format"))
Scaling = _struct((c_void_p, "weight bias"))
Sublayer = _struct((Scaling, "norm"), (POINTER(Layer), "projection output"))
Stack = _struct(
    (c_int64, "layers vocabulary"),
    (POINTER(Sublayer), "sublayers"),
    (c_void_p, "embedding positions bias"),
    (Scaling, "first_norm last_norm"),
)
Transformer = _struct(
    (c_int64, "width heads head_width inner positions reach activation is_gated is_post_norm"),
    (c_float, "epsilon attention_scale embedding_scale output_scale"),
    (Stack, "encoder decoder"),
    (POINTER(POINTER(Layer)), "source_projections"),
    (c_int64, "has_long_sources"),
)
Keys = _struct((c_void_p, "store"), (c_int64, "capacity length position"), (c_void_p, "slots"))
Sentence = _struct(
    (Keys, "source"), (c_int64, "shared start last_token capacity"), (c_void_p, "cache ancestry")
)
Block = _struct(
    (Scaling, "attention_norm feed_forward_norm query_norm key_norm output_norm narrowing_norm"),
    (POINTER(Layer), "projection output widening narrowing"),
    (c_int64, "window"),
)
LanguageModel = _struct(
    (
        c_int64,
        "vocabulary width heads groups head_width inner layers positions activation is_gated",
    ),
    (c_float, "epsilon attention_scale attention_cap embedding_scale logit_cap"),
    (c_void_p, "embedding position_table"),
    (c_void_p * 2, "rotations"),
    (Scaling, "norm"),
    (POINTER(Block), "blocks"),
    (POINTER(c_int64), "end_ids"),
    (c_int64, "end_count"),
)
Preview = _struct(
    (c_int64, "vocabulary width wanted end_id"), (c_void_p, "weights scales bias states logits")
)

List = _struct((POINTER(c_int64), "values"), (c_int64, "count"))
Rule = _struct((c_int64, "kind"), (c_int64 * 5, "numbers"), (c_void_p * 7, "tables"))
Settings = _struct(
    (c_int64, "groups size list_size stop start_id end_id lead is_cut_at_cap is_end_free"),
    (c_int64, "is_bounded has_brevity"),
    (c_float, "base alpha reward prune"),
    (List, "forbidden"),
    (POINTER(Rule), "rules"),
    (c_int64, "rule_count"),
    (POINTER(c_float), "strengths"),
    (c_int64, "strength_count"),
)
Path = _struct(
    (POINTER(c_int32), "ids"),
    (POINTER(c_float), "logprobs"),
    (c_float, "total"),
    (c_int32, "parent"),
    (c_bool, "is_overdue is_held_back"),
)
Finished = _struct((Path, "path"), (c_float, "score"), (c_int32, "length group"))
Group = _struct(
    (c_void_p, "beams"),
    (POINTER(Finished), "list"),
    (c_int32, "live listed finished held_back"),
    (c_float, "best_finished"),
    (c_bool, "is_decided is_complete"),
)
Search = _struct(
    (POINTER(Settings), "settings"),
    (c_int64, "cap"),
    (List, "prefix term_tokens term_ends heads guards matches"),
    (POINTER(c_float), "rewards"),
    (c_float, "expected"),
    (c_int32, "rows position finished"),
    (c_int32 * 3, "end_steps"),
    (c_bool, "has_failed"),
    (POINTER(Group), "groups"),
    (POINTER(Path), "paths"),
    (c_void_p, "next candidates chosen logprobs scores"),
)

_N, _ADDRESS, _MODEL, _CAUSAL = c_int64, c_void_p, POINTER(Transformer), POINTER(LanguageModel)
# Each function's result, then its arguments. These release the GIL.
LONG_CALLS: dict[str, list[Any]] = {
    "narrowest_format": [c_int32, _ADDRESS, _N, c_bool],
    "pack": [None, POINTER(Layer), _ADDRESS],
    "linear": [None, POINTER(Layer), _N, *[_ADDRESS] * 3],
    "log_softmax": [None, _N, _N, _ADDRESS],
    "activate": [None, _N, _N, _N, c_bool, _ADDRESS, _ADDRESS],
    "encode": [_N, _MODEL, _N, *[_ADDRESS] * 5, _N],
    "decode": [_N, _MODEL, _ADDRESS, _N, *[_ADDRESS] * 7, _N],
    "read_outputs": [_N, _MODEL, _ADDRESS, _N, *[_ADDRESS] * 4],
    "read_attention": [_N, _MODEL, _ADDRESS, _N, *[_ADDRESS] * 4, _N, _N],
    "read_prompts": [_N, _CAUSAL, _N, _ADDRESS, _ADDRESS, _N, _ADDRESS],
    "causal_decode": [_N, _CAUSAL, _ADDRESS, _N, *[_ADDRESS] * 6],
    "causal_read_outputs": [_N, _CAUSAL, _ADDRESS, _N, *[_ADDRESS] * 4],
    "finish_logits": [None, _CAUSAL, _N, _N, _ADDRESS],
    "refine": [None, POINTER(Preview), _N],
    "advance": [None, _ADDRESS, _N, _ADDRESS, _N],
}
# These keep it, since getting it back from a busy thread would take longer than they do.
SHORT_CALLS: dict[str, list[Any]] = {
    "use_threads": [None, _N, _N],
    "use_amx": [None, c_bool],
    "ask_for_amx": [c_bool],
    "precise_format": [c_int32],
    "packed_bytes": [_N, POINTER(Layer)],
    "scratch_floats": [_N, POINTER(Layer), _N],
    "pass_floats": [_N, _MODEL, _N],
    "causal_pass_floats": [_N, _CAUSAL, _N],
    "free_cache": [None, _ADDRESS],
    "mean_of": [None, _ADDRESS, _N, _N, _ADDRESS],
    "start_search": [_N, POINTER(Search), _ADDRESS],
    "lay_out": [_N, _ADDRESS, _N, *[_ADDRESS] * 4],
}
