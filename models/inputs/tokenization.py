"""Splitting text into words, and the English stop words."""

import re
import unicodedata
from functools import cache

_STOP_WORDS_BY_CLASS = {
    "determiners": """
        all an another any both each either enough every few fewer least less many more most much neither no none other
        others own same several some such that the these this those""",
    "pronouns": """
        anybody anyone anything everybody everyone everything he her hers herself him himself his it its itself me my
        myself nobody nothing oneself our ours ourselves she somebody someone something their theirs them themselves
        they us we you your yours yourself yourselves""",
    "interrogatives and relatives": """
        how however what whatever when whence whenever where whereas whereby wherein whereupon wherever whether which
        whichever who whoever whom whose why""",
    "auxiliary verbs": """
        am are be been being can cannot could did do does doing done had has have having is may might must ought shall
        should was were will would""",
    "light verbs": "became become becomes becoming get gets getting got let seem seemed seems",
    "prepositions": """
        about above across after against along amid among amongst around as at before behind below beneath beside
        besides between beyond by despite down during except for from in into of off on onto out over per since through
        throughout till to toward towards under until unto up upon via with within without""",
    "conjunctions": "although and because but if nor or so than though unless while whilst yet",
    "adverbs": """
        again almost already also always anyhow anyway anywhere else elsewhere etc even ever everywhere further
        furthermore hence here hereafter hereby herein herewith indeed instead just meanwhile moreover mostly namely
        never nevertheless not now nowhere often once only otherwise perhaps quite rather somehow sometimes somewhat
        somewhere still then thence there thereafter thereby therefore therein thereof thereto thereupon thus together
        too very""",
    "numerals": """
        one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
        eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred""",
    "contractions typed without an apostrophe, and detached affixes": """
        aint arent cant couldnt didnt doesnt dont hadnt hasnt havent im isnt ive ll re shouldnt thats theyre ve wasnt
        werent weve wont wouldnt youre""",
}
STOP_WORDS = frozenset(" ".join(_STOP_WORDS_BY_CLASS.values()).split())
"""English function words. A word whose usual sense is a noun, adjective or lexical verb is not listed."""

_CLITIC = "(?:s|d|m|ll|re|ve)"
# U+02BC is a letter in several languages, so it counts as an apostrophe only in an English contraction.
_APOSTROPHE = re.compile(rf"[\u2018\u2019\u00b4\u2032\uff07`]|\u02bc(?=(?:t|{_CLITIC})\b)")
_ENGLISH_CLITIC = re.compile(rf"'(?<=\w'){_CLITIC}\b")
_ELIDED_PREFIX = re.compile(r"\b(?:[cdjlmnst]|un|\w*qu|(?:a|da|de|ne|su|que)ll)'(?!t\b)")


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text` that have at least two characters.

    English clitics (``we'll``, ``nation's``) and French or Italian elisions (``l'homme``) are removed. Any other
    apostrophe between letters is part of its word (``o'clock``, ``won't``).

    Examples
    --------
    >>> split_words("We'll pay O'Brien's bill, won't we?")
    ['we', 'pay', "o'brien", 'bill', "won't", 'we']
    """
    text = _APOSTROPHE.sub("'", unicodedata.normalize("NFC", text.lower()))
    if "'" in text:
        text = _ELIDED_PREFIX.sub(" ", _ENGLISH_CLITIC.sub("", text))
    return _compile_word_pattern().findall(text)


def is_stop_word(word: str) -> bool:
    """Return whether `word` is an English function word, a negated auxiliary verb or a number."""
    return word in STOP_WORDS or word.endswith("n't") or word.isdigit()


@cache
def _compile_word_pattern() -> re.Pattern[str]:
    # Vowel signs of Indic and other scripts are combining marks, which \w excludes.
    combining_marks = "".join(chr(code) for code in range(0x300, 0x2000) if unicodedata.category(chr(code))[0] == "M")
    return re.compile(rf"\w(?:[\w{combining_marks}]+|'(?<!\d')[^\W\d_])+")
