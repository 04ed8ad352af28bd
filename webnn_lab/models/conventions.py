"""What the name of an input or a size suggests that it is for. ONNX does not say, so this follows the exporters.

These are the package's only guesses from the names of inputs. They decide which inputs are made up, which sizes may be
0, and how a decoder is called. No shape formula and no conversion of an operator depends on them.
"""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

Purpose: TypeAlias = Literal["mask", "padding", "positions", "length", "past", "cache", "encoder"]
_PATTERNS: dict[Purpose, str] = {
    "mask": "mask",
    "padding": "attention|attn|pad|input_mask",  # a mask that marks the real tokens
    "positions": "position",
    "length": "len(?![a-z])|lens|length|mask_index",  # but not a calendar or a silence
    "past": "past",
    "cache": "cache",
    "encoder": "encoder|cross",
}


def named_like(name: str, purpose: Purpose) -> bool:
    return re.search(_PATTERNS[purpose], name.lower()) is not None


def may_be_zero(size: str) -> bool:
    """Whether a size is the length of a cache, which is empty before the first token."""
    return named_like(size, "past") or named_like(size, "cache")


def present_name(past: str) -> str:
    """The name of the output that holds a cache input's next value."""
    return past.replace("past_key_values", "present").replace("past", "present")


def length_value(name: str, past: int, tokens: int) -> int:
    """The value of an input that is named like a length, for some new tokens after a cache of `past` tokens."""
    if "seqlens" in name.lower():
        return past + tokens - 1
    if named_like(name, "past"):
        return past
    return past + tokens if "total" in name.lower() else tokens
