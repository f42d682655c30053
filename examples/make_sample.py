"""Write the sample corpus: German and English sentences put together from model-written phrases.

python examples/make_sample.py > examples/sample.de-en.tsv
"""

import random

PAIRS = 1200


def table(text: str) -> list[list[str]]:
    return [entry.strip().split("|") for entry in text.split(";")]


PEOPLE = table(
    "der Lehrer|the teacher; die Ärztin|the doctor; das Kind|the child; mein Bruder|my brother; "
    "meine Schwester|my sister; unser Nachbar|our neighbor; der alte Mann|the old man; die junge Frau|the young woman; "
    "das Mädchen|the girl; der Junge|the boy; dein Vater|your father; seine Mutter|his mother; ein Student|a student; "
    "eine Freundin|a friend; der Bauer|the farmer; meine Großmutter|my grandmother"
)
FOOD = "einen Apfel|an apple; das Brot|the bread; eine Suppe|a soup; den Kuchen|the cake; frischen Fisch|fresh fish"
TEXTS = "einen Brief|a letter; ein Buch|a book; eine Geschichte|a story; ein Gedicht|a poem; den Bericht|the report"
THINGS = (
    "das Auto|the car; ein rotes Fahrrad|a red bicycle; den Tisch|the table; eine kleine Lampe|a small lamp; "
    "die Uhr|the clock; einen neuen Stuhl|a new chair; das Boot|the boat"
)
ANIMALS = "den Hund|the dog; eine schwarze Katze|a black cat; das Pferd|the horse; einen Vogel|a bird"
# Present, participle and infinitive in German; present, past and base form in English; then what they act on.
ACTIONS = [
    ("isst gegessen essen eats ate eat", FOOD),
    ("kauft gekauft kaufen buys bought buy", f"{FOOD}; {THINGS}"),
    ("liest gelesen lesen reads read read", TEXTS),
    ("schreibt geschrieben schreiben writes wrote write", TEXTS),
    ("verkauft verkauft verkaufen sells sold sell", THINGS),
    ("repariert repariert reparieren repairs repaired repair", THINGS),
    ("findet gefunden finden finds found find", f"{THINGS}; {ANIMALS}"),
    ("füttert gefüttert füttern feeds fed feed", ANIMALS),
    ("malt gemalt malen paints painted paint", f"{ANIMALS}; {THINGS}"),
]
PLACES = table(
    "im Garten|in the garden; in der Stadt|in the city; am Fluss|by the river; zu Hause|at home; im Park|in the park; "
    "auf dem Markt|at the market; hinter der Schule|behind the school"
)
DAYS = table("gestern|yesterday; am Montag|on Monday; am Freitag|on Friday; letzte Woche|last week")
FRAMES = table(
    "{wer} {tut} {was}{wo}.|{who} {does} {what}{where}.;"
    "{wer} hat {wann} {was}{wo} {getan}.|{who} {did} {what}{where} {when}.;"
    "{wann} hat {wer} {was} {getan}.|{when}, {who} {did} {what}.;"
    "{wer} will {was}{wo} {tun}.|{who} wants to {do} {what}{where}.;"
    "morgen wird {wer} {was} {tun}.|tomorrow, {who} will {do} {what}.;"
    "{tut} {wer} {was}{wo}?|does {who} {do} {what}{where}?;"
    "warum hat {wer} {was} {getan}?|why did {who} {do} {what}?;"
    "ich weiß, dass {wer} {was} {tut}.|I know that {who} {does} {what}."
)


def sentence_pair(chance: random.Random) -> tuple[str, ...]:
    forms, objects = chance.choice(ACTIONS)
    place = [f" {words}" for words in chance.choice(PLACES)] if chance.random() < 0.5 else ["", ""]
    words = [*forms.split(), *chance.choice(PEOPLE), *chance.choice(table(objects)), *place, *chance.choice(DAYS)]
    names = ["tut", "getan", "tun", "does", "did", "do", "wer", "who", "was", "what", "wo", "where", "wann", "when"]
    sides = (frame.format(**dict(zip(names, words, strict=True))) for frame in chance.choice(FRAMES))
    return tuple(side[0].upper() + side[1:] for side in sides)


if __name__ == "__main__":
    chance, pairs = random.Random(0), {}
    while len(pairs) < PAIRS:
        pairs[sentence_pair(chance)] = None
    print("de\ten", *map("\t".join, pairs), sep="\n")
