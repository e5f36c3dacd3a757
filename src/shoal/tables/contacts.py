"""Contact details and account numbers, which nothing that is handed on may show.

`masked` finds them in a text by their shape. `holds_contacts` judges a whole column, whose name may
tell what the shape can't: a bare 5550123456 is a phone number or an order's id.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

# The share of a column's cells that must look private. One long id in ten passes a card's check
# digit by chance, and a few films are named like streets.
_SHARE = 0.3

_START = r"(?<![\w+])(?<!\d[-.,/:])(?<![A-Z]-)"  # not inside a number, a date or a code like INV-…
_END = r"(?!\d|[-.,/:]\d)"
_NO_DATE = r"(?!\d\d?[-./]\d\d?[-./](?:19|20)\d\d\b|\d\d[-./]\d\d[-./]\d\d \d\d?[:.])"
_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_EXTENSION = r"(?: ?(?:x|ext\.?) ?\d{1,5})?"
_IBAN_COUNTRIES = (
    "A[DELTZ]|B[AEGHRY]|C[HRYZ]|D[EKO]|E[EGS]|F[IOR]|G[BEILRT]|H[RU]|I[ELQST]|JO|K[WZ]|L[BCITUV]"
    "|M[CDEKRTU]|N[LO]|P[KLST]|QA|R[OSU]|S[AEIKMV]|T[NR]|UA|VA|XK"
)
_WORD = r"[^\W\d][\w'’.-]{0,25}"
_HOUSE = r"\d{1,5}[a-zA-Z]?(?:[-/]\d{1,4})?"
_STREET = "street|st|road|rd|avenue|ave|boulevard|blvd|lane|ln|terrace|crescent|highway|hwy|parkway"
# These are everyday words too, so they count only with a capital.
_STREET_WORD = (
    "Drive|Dr|Way|Court|Ct|Place|Pl|Close|Square|Gardens|Grove|Circle|Trail|Row|Mews|Hill|Plaza"
)
_STREET_FIRST = (
    r"rue|avenue|boulevard|chemin|impasse|allée|quai|calle|carrer|avenida|paseo|plaza|rua|viale"
    r"|piazza|corso|ul\.|ulica|ул\.|улица"
)
_STREET_ENDING = (
    r"stra(?:ß|ss)e|str\.|weg|platz|gasse|allee|straat|laan|gracht|gatan|vägen|vej|gade"
)
_TOWN = (
    r"(?:,?\s(?:(?i:apt|suite|unit|flat)\.? ?\w+"
    r"|[A-ZÀ-Ý][\w'’-]{0,25}|\d{4,5}\b|\d[A-Z]{2})){0,6}"
)
_CUE = (
    r"tel|(?:tele|cell)?phone|telefon|mobile|cell(?=:)|fax|call(?: me)?|whatsapp|account|acct|a/c"
    r"|konto|card|iban|ssn|passport|sort code|routing|(?:tax|national) id|social security"
)


def _has_digits(least: int, most: int, text: str) -> bool:
    return least <= sum(map(str.isdecimal, text)) <= most


def _passes_luhn(text: str) -> bool:
    digits = [int(digit) for digit in reversed(text)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True


class _Shape(NamedTuple):
    kind: str
    """What stands in its place, in brackets."""
    pattern: str
    confirm: Callable[[str], bool] = bool


_SHAPES = (
    _Shape(
        "e-mail",
        r"[\w.%+'’-]{1,64}(?:[@＠]|%40| ?[\[(]at[\])] ?)"
        r"(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,}",
    ),
    _Shape("IP address", r"(?i)(?<!\w)[\da-f]{4}:[\da-f:]{2,34}(?<!\w:)(?![\w:])", _is_ipv6),
    _Shape("IP address", rf"(?<![\w.])(?!(?:\d\.){{3}}\d\b)(?:{_OCTET}\.){{3}}{_OCTET}(?!\d|\.\d)"),
    _Shape("device address", r"(?i)\b(?:[\da-f]{2}:){5}[\da-f]{2}\b"),
    _Shape(
        "account",
        rf"\b(?:{_IBAN_COUNTRIES})\d\d(?: ?[A-Z\d]{{4}}){{2,7}}(?: ?[A-Z\d]{{1,3}})?\b",
        lambda text: len(text) >= 15 and _has_digits(10, 34, text),
    ),
    _Shape(
        "card",
        rf"{_START}(?!(?:(?:19|20)\d\d[ -]){{2}})[2-6]\d{{3}}([ -])"
        rf"(?:\d{{4}}\1\d{{4}}\1\d{{4}}(?:\1\d{{3}})?|\d{{6}}\1\d{{4,5}}){_END}",
    ),
    _Shape("card", rf"{_START}(?:(?:2[2-7]|[3-6]\d)\d{{14}}|3\d{{13,14}})(?![\w-])", _passes_luhn),
    _Shape(
        "national number",  # of the US, Brazil, India, the UK and Italy
        rf"{_START}(?:\d{{3}}([- ])\d\d\1\d{{4}}|\d{{3}}\.\d{{3}}\.\d{{3}}-\d\d"
        r"|(?!20\d\d 20)[2-9]\d{3} \d{4} \d{4}|[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b"
        rf"|[A-Z]{{6}}\d\d[A-Z]\d\d[A-Z]\d{{3}}[A-Z]){_END}",
    ),
    _Shape(
        "phone",
        rf"(?<![\w+])\(?\+(?!\d{{1,3}}\.\d{{1,8}}\b(?!\.)|\d{{4,}}\.\d)"
        rf"[1-9](?:[-. ()/]{{0,2}}\d){{8,16}}{_EXTENSION}",
    ),
    _Shape(
        "phone",
        rf"{_START}(?:(?:00)?1[-. ])?"
        rf"(?:\(\d{{2,4}}\) ?\d{{3,5}}|\d{{3}}[-. ]\d{{3}}|1[3-9]\d[- ]\d{{4}})"
        rf"[-. ]\d{{4}}{_END}{_EXTENSION}",
    ),
    _Shape(
        "phone",  # with a trunk prefix, as most countries write it
        rf"{_START}{_NO_DATE}\(?0(?:0?[1-9]\d{{0,3}})(?:\) ?| ?[-/] ?|[. ])"
        rf"\d{{2,8}}(?:[-. ]\d{{2,6}}){{0,3}}{_END}",
        partial(_has_digits, 9, 15),
    ),
    _Shape("number", rf"{_START}0[1-9]\d{{8,9}}(?!\w){_END}"),
    _Shape(
        "number",
        rf"(?i)\b(?:{_CUE})(?:[ _.]{{0,2}}(?:number|no|nr|on|at|is))?[\s.:#,;=]{{0,4}}{_NO_DATE}"
        r"(?!(?:19|20)\d\d[-/]\d\d?[-/]\d)[a-z]{0,2}\d(?:[- ]?\d){5,24}(?![.,]?\d)",
    ),
    _Shape(
        "address",
        rf"{_START}{_HOUSE},? (?!(?i:wheel|lane|[gtm]b|usb|hard|x)\b)"
        rf"(?:(?:{_WORD}|\d+(?:st|nd|rd|th)) ){{1,4}}"
        rf"(?:(?i:{_STREET})|{_STREET_WORD}|(?:{_STREET_WORD.upper()})(?! [A-Z]{{3}}))"
        rf"\b\.?{_TOWN}",
    ),
    _Shape(
        "address",
        rf"\b(?:{_HOUSE},? (?i:{_STREET_FIRST})(?: {_WORD}){{1,5}}"
        rf"|(?:(?i:{_STREET_FIRST})|Via)(?: {_WORD}){{1,5}},? {_HOUSE}\b"
        rf"|(?:[A-ZÄÖÜ]\w{{1,25}} )?[\w-]{{0,30}}(?i:{_STREET_ENDING}) {_HOUSE}\b"
        rf"|(?i:p\.? ?o\.? box|postfach) \d+){_TOWN}",
    ),
)
WORDY = rf"(?i)[@＠]|\b(?:{_STREET}|{_STREET_WORD}|{_STREET_FIRST}|via)\b|(?:{_STREET_ENDING}) \d"
"""Found in every text whose private part has words in it. Polars can search for it too."""
ADDRESS_LIKE = (
    rf"(?i)\b{_HOUSE},? (?:\S+ ){{1,4}}(?:{_STREET}|{_STREET_WORD})\b|\d\w?,? (?:{_STREET_FIRST}) "
    rf"|\b(?:{_STREET_FIRST}|via)(?: \S+){{1,5}} \d|(?:{_STREET_ENDING}|p\.? ?o\.? box|postfach) \d"
)
"""Likewise, in every text with a street address, if single spaces part its words."""
# Quick tests, which spare most ids and names of columns the patterns above.
_MAY_MATCH = re.compile(
    r"[@＠]|%40|at[\])]|:\w*:|\.\d+\.\d+\.|\d(?:\D{0,3}\d){6}|\d{3}[A-Z]|\d\w?,?\s+\w|\S\s+\d"
)
_SIGNS = {"e-mail": "@＠%[(", "IP address": ".:", "device address": ":", "address": " "}

_NUMBERED = r"(?: ?(?:number|num|no|nr|nummer|id|address|addr))?(?: ?\d)?"
_NUMBER_NAME = (
    r"(?:.* )?(?:\w*phone|tel|tele?fon[eo]?|t[eé]l[eé](?:phone|fono)|mobile?|cell|celular|handy"
    r"|fax|msisdn|whatsapp|contact|caller|callee|ip|ipv[46]|imei|电话|手机号?|電話(?:番号)?|телефон"
    r"|(?:bank)?account|acct?|konto|compte|cuenta|iban|bban|routing|sort code"
    r"|(?:credit|debit)?card|cc|pan|ssn|sin|nin|nino|nhs|tin|bsn|cpf|dni|nie|nif|pesel|aadhaa?r"
    r"|personnummer|passport|social security|national(?: insurance| identity)?"
    rf"|tax(?= ?(?:id|n))|taxpayer|licen[cs]e|mrn){_NUMBERED}"
    r"(?: (?:home|work|mobile|office|primary|hash))?"
)
_ADDRESS_NAME = (
    r"(?:.* )?(?:\w*address?e?|addr|street|anschrift|stra(?:ß|ss)e|direcci[oó]n|indirizzo|endereço"
    r"|地址|住所|адрес)(?: ?(?:line|name))?(?: ?\d)?"
)
_CODE_NAME = r"(?:.* )?(?:\w*id|code|key|ref|sku|isbn|asin|upc|ean|order|invoice|item|product)\b.*"


@cache
def _compiled() -> list[tuple[_Shape, re.Pattern[str]]]:
    return [(shape, re.compile(shape.pattern)) for shape in _SHAPES]


def masked(text: str, keep: Collection[str] = ()) -> str:
    """`text` with `[e-mail]`, `[phone]` and so on in their places, but for the kinds to `keep`."""
    if not _MAY_MATCH.search(text):
        return text
    hidden = spaced = " ".join(text.split()).replace("\u2011", "-").replace("\u2013", "-")
    for shape, pattern in _compiled():
        signs = _SIGNS.get(shape.kind)
        if shape.kind not in keep and (signs is None or any(sign in hidden for sign in signs)):
            hidden = pattern.sub(partial(_stand_in, shape), hidden)
    return text if hidden == spaced else hidden


def _stand_in(shape: _Shape, match: re.Match[str]) -> str:
    return f"[{shape.kind}]" if shape.confirm(match[0]) else match[0]


def harmless_kinds(words: str) -> tuple[str, ...]:
    """What to `keep` in a column whose name has these words: 0195153448 may be an ISBN."""
    return ("number",) if re.fullmatch(_CODE_NAME, words) else ()


def named_as_contacts(words: str, sample: Sequence[str]) -> bool:
    """Whether a column's name says so, and its cells agree: "phone" may also hold yes and no."""
    if re.fullmatch(_NUMBER_NAME, words):
        fitting = sum(_has_digits(6, 40, cell) for cell in sample)
    elif re.fullmatch(_ADDRESS_NAME, words):
        fitting = sum(len(cell) > 6 and not cell.isalpha() for cell in sample)
    else:
        return False
    return fitting > _SHARE * len(sample)


def holds_contacts(words: str, sample: Sequence[str]) -> bool:
    """Whether a column is private as a whole, from the words of its name and some of its cells."""
    if named_as_contacts(words, sample):
        return True
    keep = harmless_kinds(words)
    return sum(masked(cell, keep) != cell for cell in sample) > _SHARE * len(sample)
