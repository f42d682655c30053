"""Corpus files as people save them: those that hold the same pairs, and those that have to be refused."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet

from tests.support import SAMPLE_PAIRS

PAIRS = [("Ein Hund bellt.", "A dog barks."), ("Grüß dich!", "Hello!"), ("Wie spät ist es?", "What time is it?")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def rows(pattern, pairs=PAIRS):
    return "".join(pattern.format(source, target, number) for number, (source, target) in enumerate(pairs))


def as_csv(pairs, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(pairs)
    return text.getvalue()


def as_tmx(pairs, source="de", target="en", doctype="", encoding="UTF-8"):
    unit = f'<tu><tuv xml:lang="{target}"><seg>{{1}}</seg></tuv><tuv xml:lang="{source}"><seg>{{0}}</seg></tuv></tu>\n'
    return f'<?xml version="1.0" encoding="{encoding}"?>{doctype}<tmx><body>\n{rows(unit, pairs)}</body></tmx>'


def as_records(pairs):
    return [{"id": at, "translation": {"en": target, "de": source}} for at, (source, target) in enumerate(pairs)]


def as_parquet(pairs):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(as_records(pairs)), data)
    return data.getvalue()


def as_po(pairs, header=""):
    return f'msgid ""\nmsgstr ""\n"{header}\\n"\n\n' + rows('#: a.c:{2}\nmsgid "{0}"\nmsgstr ""\n"{1}"\n\n', pairs)


def as_xliff(units, languages='source-language="de" target-language="en"'):
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file {languages}><body>{units}</body></file></xliff>'


def as_excel(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for title, sheet_rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in sheet_rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def as_zip(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


REVERSED = [pair[::-1] for pair in PAIRS]
UNIT = "<trans-unit><source>{0}</source><target>{1}</target></trans-unit>"
SAME_PAIRS = {
    "rows that state their languages": {
        "a.tsv": "src_lang\ttgt_lang\tsrc\ttgt\nfr\tes\tOui.\tSí.\n"
        + rows("deu_Latn\teng_Latn\t{0}\t{1}\n", PAIRS[:1])
        + rows("English\tGerman\t{1}\t{0}\n", PAIRS[1:])
    },
    "records that state their languages": {
        "a.jsonl": rows('{{"source": "{1}", "target": "{0}", "sourceLang": "en", "targetLang": "de"}}\n')
    },
    "header in camel case": {"a.tsv": "targetString\tsourceString\n" + rows("{1}\t{0}\n")},
    "header in German": {"a.tsv": "Zieltext\tAusgangstext\n" + rows("{1}\t{0}\n")},
    "joined files with BOMs": {"a.csv": rows('\ufeffde,\ufeffen\n\ufeff{0},\ufeff"{1}"\n')},
    "many empty lines first": {"a.tsv": "\n" * 300 + TSV},
    "po": {"a.po": as_po(PAIRS)},
    "po, as a tool saves it": {
        "a.po": (
            as_po(REVERSED, r"Language: de_DE\nPO-Revision-Date: today\nContent-Type: text/plain; charset=latin1")
            + '#, fuzzy\nmsgid "Guess"\nmsgstr "Falsch"\n\nmsgid "Open"\nmsgstr ""\n\n#~ msgid "Old"\n#~ msgstr "Alt"\n'
        )
        .replace("\n", "\r\n")
        .encode("latin-1")
    },
    "po, named after its language": {"de.po": "\ufeff" + as_po(REVERSED)},
    "xliff 1.2": {
        "a.xlf": as_xliff(
            rows(UNIT.replace("</target>", "</target><alt-trans><target>No</target></alt-trans>"), REVERSED)
            + '<trans-unit><source>Copy</source><target state="new">Copy</target></trans-unit>',
            'source-language="en-US" target-language="de-DE"',
        ).replace("Hund", '<g id="1">Hund</g>')
    },
    "xliff, split into sentences": {
        "a.sdlxliff": as_xliff(
            "<trans-unit><source>All.</source><seg-source>{}</seg-source><target>{}</target></trans-unit>".format(
                *(rows(f'<mrk mtype="seg" mid="{{2}}">{{{side}}}</mrk> ') for side in (0, 1))
            )
        )
    },
    "xliff 2": {
        "a.xliff": '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="de" trgLang="en"><file><unit>'
        + rows("<segment><source><pc>{0}</pc></source><target>{1}</target></segment>")
        + "</unit></file></xliff>"
    },
    "excel": {"a.xlsx": as_excel(Pairs=PAIRS)},
    "excel, with a title and notes": {
        "a.xlsx": as_excel(
            Notes=[("Made by", "a model")],
            One=[
                ("My corpus",),
                (),
                (None, "No.", "English", "German"),
                (None, 1, *REVERSED[0]),
                (None, 2, "#N/A", "x"),
            ],
            Two=[("de", "en"), *PAIRS[1:]],
        )
    },
    "zip from OPUS": {
        "de-en.txt.zip": as_zip(
            {"README": "", "A.de-en.xml": "", "A.de-en.en": rows("{1}\n"), "A.de-en.de": rows("{0}\n")}
        )
    },
    "zip of one file": {"a.zip": as_zip({"_about.txt": "", "__MACOSX/._a.tmx": "", "a.tmx": as_tmx(PAIRS)})},
    "aligned": {"a.de": rows("{0}\n"), "a.en": rows("{1}\n")},
    "aligned, untidy": {"a.de": "\ufeff" + rows("{0}\r\n") + "\r\n\r\n", "a.en": rows("{1} \n").rstrip()},
    "tsv": {"a.tsv": TSV},
    "tsv, untidy": {"a.txt": "\ufeff" + rows("{0}\t{1}\t\r\n\t\t\r\n")},
    "title and header": {"a.tsv": "My corpus\n\nID\tEN\tDE\n" + rows("{2}\t{1}\t{0}\n")},
    "title, no header": {"a.tsv": "My corpus\n" + TSV},
    "header of names": {"a.tsv": "English\tDeutsch\tFrench\n" + rows("{1}\t{0}\tOui\n")},
    "header with remarks": {"a.tsv": "English words/sentences\tGerman (Germany)\n" + rows("{1}\t{0}\n")},
    "two nested objects": {"a.json": json.dumps([row | {"url": {"de": "x", "en": "y"}} for row in as_records(PAIRS)])},
    "header of roles": {"a.tsv": "Source\tTarget\n" + TSV},
    "header repeated": {"a.tsv": rows("de\ten\n{0}\t{1}\n")},
    "ids and addresses": {"a.tsv": rows("{2}\thttps://example.org/{2}\t{0}\t{1}\t0.9\n")},
    "tsv, all quoted": {"a.tsv": rows('"{0}"\t"{1}"\n')},
    "csv": {"a.csv": as_csv(PAIRS)},
    "semicolons": {"a.CSV": "sep=;\n" + as_csv([("deu", "en-GB"), *PAIRS], delimiter=";")},
    "csv, padded title": {"a.csv": "Export,,\ntext_de,text_en,note\n" + rows("{0},{1},\n") + ",,\n"},
    "jsonl": {"a.jsonl": "\ufeff" + "\r\n\n".join(map(json.dumps, as_records(PAIRS)))},
    "jsonl named json": {"a.json": "\n".join(json.dumps({"source": one, "target": other}) for one, other in PAIRS)},
    "json": {"a.json": "\ufeff" + json.dumps(as_records(PAIRS), indent=1)},
    "json under a key": {"a.json": json.dumps({"version": 1, "data": as_records(PAIRS)})},
    "json lists": {"a.json": json.dumps(PAIRS)},
    "parquet": {"a.parquet": as_parquet(PAIRS)},
    "tmx": {"a.tmx": as_tmx(PAIRS, doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">')},
    "tmx in utf-16": {"a.tmx": as_tmx(PAIRS, "DE-de", "eng", encoding="UTF-16").encode("utf-16")},
    "tmx, inline": {"a.tmx": as_tmx(PAIRS).replace("Hund", '<bpt i="1">&lt;b></bpt><hi>Hund</hi><ept>x</ept>')},
    "gz": {"a.tsv.gz": gzip.compress(TSV.encode())},
    "bz2": {"a.tmx.bz2": bz2.compress(as_tmx(PAIRS).encode())},
    "xz": {"a.json.xz": lzma.compress(json.dumps(as_records(PAIRS)).encode())},
    "zst": {"a.parquet.zst": pyarrow.compress(as_parquet(PAIRS), "zstd", asbytes=True)},
}

SENTENCES = SAMPLE_PAIRS[:60]
SOURCES, TARGETS = ([f"{pair[side]}\n" for pair in SENTENCES] for side in (0, 1))
REFUSED = {
    r"look swapped.*--columns 2,1": {"a.txt": rows("{1}\t{0}\tCC-BY 2.0 (France)\n", SENTENCES[:5])},
    r"source reads as English": {"a.src": "".join(TARGETS), "a.tgt": "".join(SOURCES)},
    r"train.de.txt are named as en then de": {"train.en.txt": "a\n", "train.de.txt": "b\n"},
    r"my_de.txt are named as en then de": {"my_en.txt": "a\n", "my_de.txt": "b\n"},
    r"one column of text": {"a.tsv": rows("{2}\t{0}\n")},
    r"Line 9 of \S+a.en is empty.* line 51 of \S+a.de": {
        "a.de": "".join([*SOURCES[:50], "\n", *SOURCES[50:]]),
        "a.en": "".join([*TARGETS[:8], "\n", *TARGETS[8:]]),
    },
    r"Line 3 of \S+a.de is empty": {
        "a.de": "".join([*SOURCES[:2], "\n", *SOURCES[2:]]),
        "a.en": "".join(TARGETS) + "\n",
    },
    r"limit of 2,000,000 empty lines": {"a.tsv.gz": gzip.compress(TSV.encode() + b"\n" * 20_000_000)},
    r"translations into fr": {"a.po": as_po(PAIRS, "Language: fr")},
    r"line 2: not valid PO": {"a.po": 'msgid "a"\nmsgtsr "b"\n'},
    r"line 1: not valid PO": {"a.po": 'msgid "Cut sho\nmsgstr "b"\n'},
    r"not de and en": {"a.xlf": as_xliff(rows(UNIT), 'source-language="de" target-language="fr"')},
    r"sheets 'One', 'Two'": {"a.xlsx": as_excel(One=PAIRS, Two=PAIRS)},
    r"not a zip file": {"a.xlsx": TSV},
    r"holds a.fr, a.en": {"a.zip": as_zip({"a.fr": "a", "a.en": "b"})},
    r"a binary Excel workbook \(.xls\).*Save it as .xlsx": {"a.xls": b"\xd0\xcf"},
    r"compiled gettext": {"de.mo": b"\xde\x12"},
    r"a.de has 3 lines and .*a.en has 2": {"a.de": "a\nb\nc\n", "a.en": "a\nb\n"},
    r"a.en, line 2: byte 0xfc is not UTF-8": {"a.de": "a\nb\n", "a.en": "a\nfür\n".encode("cp1252")},
    r"line 1: .* UTF-8": {"a.tsv": TSV.encode("utf-16")},
    r"line 1: .* bare CR": {"a.tsv": TSV.replace("\n", "\r")},
    r"named as en then de": {"a.en": "a\n", "a.de": "b\n"},
    r"puts en before de": {"news.en-de.tsv": TSV},
    r"line 4: 3 columns where the table has 2": {"a.tsv": TSV + "Ein\tTab\tA tab\n"},
    r"line 1: 3 columns, and no header": {"a.tsv": rows("{0}\t{1}\tUn chien\n")},
    r"line 1: the columns 'de-AT', 'de-CH', 'en' cannot": {"a.tsv": "de-AT\tde-CH\ten\na\tb\tc\n"},
    r"line 1: expected columns for de and en, but found 'fr', 'en'": {"a.tsv": "fr\ten\n" + TSV},
    r"but found 'English', 'Translation'": {"a.tsv": "English\tTranslation\n" + TSV},
    r"but found 'Englisch', 'Deutsch'": {"a.tsv": "Englisch\tDeutsch\n" + TSV},
    r"line 1: no header names the languages": {"a.en-de.tsv": "source\ttarget\n" + TSV},
    r"line 3: 4 columns where the table has 3": {"a.csv": "de,en,note\na,b,\nHallo, Welt,Hello world,\n"},
    r"line 2: broken quoting .*line 3": {"a.csv": 'id,de,en\n1,"Ich gehe,I go\n2,heim.",home.\n'},
    r"under both test and train": {"a.json": json.dumps({"test": as_records(PAIRS), "train": as_records(PAIRS)})},
    r"line 1: found one column": {"a.de": rows("{0}\n")},
    r"line 2: broken quoting": {"a.csv": 'a,b\n"Offen,Open\nc,d\n'},
    r"line 1: broken quoting .*runs on": {"a.csv": '"Offen,Open\nZu",Shut\nc,d\n'},
    r"could separate": {"a.csv": "Ja, gut;Yes, good\nNein, nie;No, never\n"},
    r"line 2: not a JSON value": {"a.jsonl": '{"de": "a", "en": "b"}\n{"de": \n'},
    r"line 2: not valid UTF-8 JSON": {"a.json": '[{"de": "a", "en": "b"},\n{"de": "a" "en": "b"},\n{}]'},
    r"found 'fr', 'en'": {"a.jsonl": '{"fr": "a", "en": "b"}\n'},
    r"surrogate": {"a.jsonl": '{"de": "\\ud800", "en": "b"}\n'},
    r"has no de. Its languages are: en, fr": {"a.tmx": as_tmx(PAIRS, "fr")},
    r"not well-formed": {"a.tmx": as_tmx(PAIRS)[:-20]},
    r"not a readable Parquet": {"a.parquet": as_parquet(PAIRS)[:-9]},
    r"a.tsv.gz cannot be read": {"a.tsv.gz": gzip.compress(TSV.encode())[:-9]},
    r"a.tsv.zst cannot be read": {"a.tsv.zst": pyarrow.compress(TSV.encode(), "zstd", asbytes=True)[:-9]},
    r"no usable pairs": {"a.tsv": ""},
}
