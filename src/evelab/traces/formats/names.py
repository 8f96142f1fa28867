"""What the name of an array, column or file says that it holds.

A name is read as a whole. One word gives the role, and the others must leave it standing: `raw_key` is the key, and
`last_round_key` is something else.
"""

import re
from collections.abc import Set
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from evelab.traces.formats.series import HEX_TEXT


class Certainty(IntEnum):
    POSSIBLE = 0
    """A word with many meanings: `input`, `x`."""
    LIKELY = 1
    """An abbreviation, or the usual word with others: `pt`, `raw_traces`, `lab3_textin`."""
    EXACT = 2


@dataclass(frozen=True)
class Meaning:
    role: str | None
    """`traces`, a field, OTHER, or None where the name says nothing."""
    certainty: Certainty = Certainty.LIKELY


OTHER = "other"
"""The role of what is named as something that we have no use for."""
PROFILING, ATTACK, VALIDATION = range(3)

_USUAL = {
    "traces": r"(raw|power|em)?traces?(array|data|set|list|matrix)?",
    "plaintext": r"plaintexts?(array|list)?|textins?",
    "ciphertext": r"ciphertexts?(array|list)?|textouts?",
    "key": r"keys?(array|list)?",
    "masks": r"masks?",
    "labels": r"labels?",
    "permutation": r"perm(utation)?s?(index|indices)?",
}
_SHORT = {
    "traces": r"waves?|waveforms?|leakages?",
    "plaintext": r"plains?|plaindata|plaintxts?|ptexts?|ptxts?|pts?",
    "ciphertext": r"cipherdata|ciphertxts?|ctexts?|ctxts?|cts?",
}
_EVERYDAY = {
    "traces": r"samples|power|x",
    "plaintext": r"inputs?|datain|msgs?|messages?",
    "ciphertext": r"ciphers?|outputs?|dataout",
    "key": r"(secret|known|cipher|master|aes|real|true|correct)keys?",
}
"""Words with many meanings, which count only where the rest of the name is understood. So does `key`."""
_SETS = (r"profil\w*|train\w*", r"attack\w*|test\w*", r"val|valid\w*")
_NEUTRAL = re.compile(
    "raw|all|my|the|of|data|metadata|meta|arrays?|arr|lists?|sets?|matrix|values?|bytes|b|hex|files?|texts?|known|real|"
    "true|correct|secret|master|device|target|used|fixed|aes|des|cipher|enc|encryption|power|em|consumption|measured|"
    "captured?|run|part|chunk|batch|block|segment"
)
_CHANGES_A_FIELD = re.compile(
    r"rounds?|mix\w*|shift\w*|sbox\w*|sub\w*|last|final|first|next|prev\w*|masked|xor\w*|guess\w*|hyp\w*|candidates?|pred\w*|wrong|fake|"
    r"dummy|fault\w*|expanded|schedule|hw|hd|weights?|hash\w*|bits?|shares?|states?|intermediates?|recovered|ranks?"
)
_NOT_DATA = re.compile(
    r"ind(ex|exes|ices)|idx|ids?|counts?|num|numbers?|len|lengths?|sizes?|shapes?|offsets?|rates?|names?|means?|avg|"
    r"average|std|variance|snr|corr\w*|times?|timestamps?|seconds?|axis|triggers?|trig|clock|clk|nonces?|ivs?|tags?|"
    r"desync|perm\w*|groups?|flags?|old|backups?|bak|copy|logp|predictions?"
)
_NUMBERING = re.compile(r"n|no|nr|num|number|i|id|idx|index|file|name|filename|path|trace|capture")
_CHANNEL = re.compile(r"(?:channel|chan|ch|c)[\s_]*([1-8a-h])(?:(?<=\d)_?v)?\b.*", re.IGNORECASE)
_TIME = re.compile(r"times?|t|timestamps?|seconds?")
_SPLIT_WORD = re.compile(r"\b(plain|cipher|p|c) (?=te?xt)|\b(text|data) (?=(in|out)\b)|\bperm (?=ind)")
_LETTER_ROLES = {
    "k": "key",
    "m": "plaintext",
    "p": "plaintext",
    "in": "plaintext",
    "c": "ciphertext",
    "out": "ciphertext",
}
_TEXT_ROLES = ("plaintext", "ciphertext", "key", "masks")
_LABEL = re.compile(r"[a-z_ -]*[a-z](?=[=:,;_\-\s\"]+$)", re.IGNORECASE)
_LABEL_AND_TEXT = re.compile(rf"([g-wyz]|(?<![0-9a-z])c){HEX_TEXT}", re.IGNORECASE)
_LABEL_OF_A_VALUE = re.compile(
    r"[a-z]*[=_-]?<hex>|(?<=[_ -])((id|idx|index|num|number|byte)[_= -]?|[a-z]+=)(?=\*)", re.IGNORECASE
)
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,4}(?=$|:)", re.IGNORECASE)


@lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    """Without numbers, a file's suffix, and the labels of numbers and of texts in hex."""
    name = _SUFFIX.sub("", name) if not _role_word(name.rpartition(".")[2].lower()) else name
    name = _LABEL_OF_A_VALUE.sub(" ", name)
    words = " ".join(re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return tuple(_SPLIT_WORD.sub(lambda found: found[0].strip(), words).split())


def telling_words(name: str) -> set[str]:
    """Those that set a name apart from others of its role."""
    return {word for word in words_of(name) if word not in ("raw", "data", "array") and not _role_word(word)}


def set_of(name: str) -> int | None:
    """PROFILING, ATTACK or VALIDATION, by the last word that says so."""
    sets = [index for word in words_of(name) for index, words in enumerate(_SETS) if re.fullmatch(words, word)]
    return sets[-1] if sets else None


def is_numbering(name: str) -> bool:
    """Whether a column says which trace each row is about."""
    words = words_of(name)
    return bool(words) and all(map(_NUMBERING.fullmatch, words))


def channel_of(name: str) -> str | None:
    """The number or letter of a scope's channel, from a name such as `CH 2`, `CH2V` or `Channel B (mV)`."""
    found = _CHANNEL.fullmatch(name)
    return found[1].lower() if found else None


@lru_cache(4096)
def is_time(name: str) -> bool:
    return any(map(_TIME.fullmatch, words_of(name)))


def meaning_of(name: str, shared: Set[str] = frozenset()) -> Meaning:
    """What a name such as `Attack_traces/metadata/key` or `plaintext/*.npy` stands for.

    Args:
        shared: words in the name of the traces. Beside `lab3_traces`, `lab3_key` is understood.
    """
    *folders, leaf = re.split("[/:]", name)
    above = {word for folder in folders for word in words_of(folder)} - shared
    meaning = _meaning(words_of(leaf), shared)
    changed = meaning.role in ("plaintext", "ciphertext", "key") and any(map(_CHANGES_A_FIELD.fullmatch, above))
    # Traces in old/ are put aside, and those in clock_glitch/ are not.
    set_aside = [_NOT_DATA.fullmatch(word) for word in above if not _NEUTRAL.fullmatch(word)]
    if changed or (any(set_aside) and (all(set_aside) or meaning.role not in ("traces", None))):
        return Meaning(OTHER)
    if meaning.role is not None or not folders:
        return meaning
    inherited = _meaning(words_of(folders[-1]), shared)
    if "*" in leaf and inherited.role != OTHER:
        return inherited
    # ASCAD's group of traces also holds their fields.
    return Meaning(None if set_of(folders[-1]) is not None or inherited.role == OTHER else inherited.role)


@lru_cache(4096)
def role_of(name: str) -> str | None:
    return meaning_of(name).role


def _role_word(word: str) -> str | None:
    roles = (
        role for table in (_USUAL, _SHORT, _EVERYDAY) for role, words in table.items() if re.fullmatch(words, word)
    )
    return next(roles, None)


def _meaning(words: tuple[str, ...], shared: Set[str]) -> Meaning:
    naming = [word for word in words if _role_word(word)]
    naming = [word for word in naming if not _NEUTRAL.fullmatch(word)] or naming
    if not naming:
        return Meaning(OTHER if any(map(_NOT_DATA.fullmatch, set(words) - shared)) else None)
    # The last is the noun: input_traces are traces, and trace_inputs are inputs.
    word = naming[-1]
    role = str(_role_word(word))
    others = [other for other in words if other != word and set_of(other) is None]
    rivals = {_role_word(other) for other in naming} - {role, "traces"}
    unknown = {other for other in others if not _NEUTRAL.fullmatch(other) and other not in naming}
    usual = bool(re.fullmatch(_USUAL[role], word))
    everyday = role == "key" or not (usual or re.fullmatch(_SHORT.get(role, ""), word))
    if any(map(_NOT_DATA.fullmatch, unknown - shared)):
        return Meaning(OTHER)
    if role not in ("traces", "masks"):
        changing = any(map(_CHANGES_A_FIELD.fullmatch, unknown if everyday else unknown - shared))
        if rivals or changing:
            return Meaning(OTHER)
    if everyday and unknown - shared:
        return Meaning(None if role == "traces" else OTHER)
    if everyday and not usual:
        return Meaning(role, Certainty.POSSIBLE)
    return Meaning(role, Certainty.EXACT if usual and set(others) <= shared else Certainty.LIKELY)


def labelled_texts(text: str) -> dict[str, str]:
    """The plaintext, ciphertext and key that a file's name or preamble spells, as in `wave_k=2b7e…_m=3243…`."""
    *pieces, _ = re.split(rf"(?i)(?<![0-9a-z]){HEX_TEXT}", _LABEL_AND_TEXT.sub(r"\1=\2", text))
    roles = (_role_of_label(before[-80:]) for before in pieces[::2])
    return {role: digits for role, digits in zip(roles, pieces[1::2], strict=True) if role in _TEXT_ROLES}


def _role_of_label(before: str) -> str:
    """The role that the words just before a text give it."""
    label = _LABEL.search(before)
    *earlier, word = ("", *words_of(label[0] if label else ""))
    if any(map(_CHANGES_A_FIELD.fullmatch, earlier[-1:])):
        return OTHER
    return _LETTER_ROLES.get(word) or _role_word(word) or OTHER
