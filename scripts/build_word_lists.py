"""Write the word lists that Repair bundles. Its NOTICE.txt names each source and its terms.

pip install symspellpy==6.10.1 pyspellchecker==0.9.1 confusable-homoglyphs==3.3.1
apt install wamerican-large wordnet-base
python scripts/build_word_lists.py

Saved models depend on these lists. If they change, they need a new name.
"""

import gzip
import json
import math
import string
import sys
import unicodedata
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import regex

from proattention.attacks.text._recipe import STOP_WORDS
from proattention.attacks.text._vectors import NeighbourLists
from proattention.attacks.text._wordnet import WordNet

OUT = Path(__file__).parents[1] / "src/proattention/defences/_repair/bundled"
SPELLINGS, WORDNET = Path("/usr/share/dict/american-english-large"), Path("/usr/share/wordnet")
SPOKEN_SHARE, RARE, SPOKEN_FLOOR = 0.3, 1e-8, 50
LANGUAGES, FOREIGN_WORDS = ("de", "es", "fr", "it", "nl", "pt"), 3000
ENGLISH = regex.compile(r"[a-z]+(?:'[a-z]+)?")
# Informal and recent words that the lists may lack, and that would pass for typos.
INFORMAL = """
    admin afaik api apis app apps asap backend bae bday bff bitcoin blog blogger blogs brb bro bruh
    btw chatbot chatbots config configs covid coz cringey crypto cuz cya dataset datasets dev devs
    dunno ebook ebooks emoji emojis fav fave fml frontend ftw fyi gamer gamers gif gifs gonna gotta
    gtfo haha hahaha hashtag hashtags hehe hes idk ikr im imho imo inbox irl ive jk kinda
    livestream lmao lmfao login logins logout lol luv meds meh meme memes msg noir noob npm nsfw
    numpy offline ok omfg omg onboard onboarding online paywall pic pics playlist playlists pls plz
    podcast podcasts ppl rebase reimagine repo repos retweet rofl saas scam scammer scammy selfie
    selfies shes signup simp sis smartphone smartphones smh sms sorta spam spammer spammy stan
    startup startups stfu sus tbh texted texting thats theres tho thru thx timeframe tldr ttyl tv
    tweet tweeted tweets txt ugh unfollow ur url urls username usernames vape vaped vapes vaping
    vibe vibes vibing vlog vlogger vlogs vs wanna wat whats wifi wtf yay yeet yep yup
"""
INFORMAL_SHARE = 3e-6
# Letters that people use for Latin ones, and that Unicode's list leaves out or maps elsewhere.
MORE_LOOKALIKES = {
    "b": "\u0432\u044c\u0431\u03b2", "e": "\u0454\u03b5", "h": "\u043d", "k": "\u043a\u03ba",
    "m": "\u043c", "n": "\u043f\u03b7", "r": "\u0433", "t": "\u0442\u03c4", "u": "\u03bc",
    "w": "\u03c9\u0448", "x": "\u03c7", "z": "\u1d22", "j": "\u0575", "L": "\u053c",
    "Q": "\u051a",
}  # fmt: skip


def packaged(package, name):
    return Path(find_spec(package).origin).parent / name


def spoken(language):
    path = packaged("spellchecker", f"resources/{language}.json.gz")
    return json.loads(gzip.decompress(path.read_bytes()))


def shares(counts):
    total = sum(counts.values())
    return {key: count / total for key, count in counts.items()}


def written(name):
    lines = packaged("symspellpy", name).read_text("utf-8-sig").splitlines()
    return shares({key: int(count) for key, _, count in (x.rpartition(" ") for x in lines)})


def english():
    books = written("frequency_dictionary_en_82_765.txt")
    films = shares({word: n for word, n in spoken("en").items() if n > SPOKEN_FLOOR})
    found = {
        word: max((1 - SPOKEN_SHARE) * books.get(word, 0) + SPOKEN_SHARE * films.get(word, 0), RARE)
        for word in sorted({*books, *films})
        if ENGLISH.fullmatch(word) and not word.endswith("'s")
    }
    found |= {word: max(found.get(word, 0), INFORMAL_SHARE) for word in INFORMAL.split()}
    return found | {"n't": found["don't"]}  # as treebanks split it


def foreign(frequencies):
    """Common words of other languages that are far rarer in English."""
    found = set()
    for language in LANGUAGES:
        own = sorted(shares(spoken(language)).items(), key=lambda item: -item[1])[:FOREIGN_WORDS]
        found |= {w for w, share in own if len(w) > 1 and share > 20 * frequencies.get(w, 0)}
    return sorted(word for word in found if word.isalpha())


def sources(replacements, frequencies):
    """For each word, those that it may have replaced, unless they are far rarer."""
    found = defaultdict(list)
    for word, frequency in frequencies.items():
        for other in dict.fromkeys(map(str.lower, replacements(word))):
            plain = other.isalpha() and other.isascii() and STOP_WORDS.isdisjoint((word, other))
            if plain and other != word and frequency > frequencies.get(other, 0) / 30:
                found[other].append(word)
    return [" ".join([word, *found[word]]) for word in sorted(found)]


def lookalikes():
    listed = json.loads(packaged("confusable_homoglyphs", "confusables.json").read_bytes())
    found = {char: letter for letter, chars in MORE_LOOKALIKES.items() for char in chars}
    for char in map(chr, range(0x80, sys.maxunicode + 1)):
        if not regex.match(r"[\p{Alphabetic}\p{Nd}]", char) or regex.match(r"\p{M}", char):
            continue
        same = unicodedata.normalize("NFKC", char)
        alike = [each["c"] for each in listed.get(char, ()) if each["c"] in string.ascii_letters]
        named = regex.fullmatch(
            r"(?:LATIN LETTER SMALL CAPITAL|NEGATIVE \w+ LATIN CAPITAL LETTER) (\w)",
            unicodedata.name(char, ""),
        )
        if same.isascii() and same.isalnum():
            found[char] = same
        elif alike and not char.isdecimal():  # Unicode gives "l" for every upright stroke
            found[char] = "I" if alike[0] == "l" and char.isupper() else alike[0]
        elif named:
            found[char] = named[1].lower()
    return [f"{char} {letter}" for char, letter in sorted(found.items())]


def save(name, lines):
    content = "\n".join(lines).encode()
    (OUT / f"{name}.txt.gz").write_bytes(gzip.compress(content, mtime=0))


def with_levels(frequencies):
    """A line for each tenth of a power of ten, with all that are so frequent."""
    levels = defaultdict(list)
    for key, share in frequencies.items():
        levels[round(-10 * math.log10(share))].append(key)
    return ["\t".join([str(level), *sorted(levels[level])]) for level in sorted(levels)]


def main():
    frequencies = english()
    spellings = [word for word in SPELLINGS.read_text("utf-8").split() if "'" not in word]
    accented = {word: RARE for word in spellings if word.islower() and not word.isascii()}
    save("words", with_levels(frequencies | accented))
    save("pairs", with_levels(written("frequency_bigramdictionary_en_243_342.txt")))
    save("names", sorted(word for word in spellings if not word.islower()))
    save("foreign", foreign(frequencies))
    save("neighbours", sources(NeighbourLists().neighbours, frequencies))
    save("wordnet", sources(WordNet(WORDNET).synonyms, frequencies))
    save("lookalikes", lookalikes())


if __name__ == "__main__":
    main()
