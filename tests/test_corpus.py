"""The corpus reader, on files as people save them."""

import gzip
import json
import threading
import tracemalloc
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cache_tools import UserError
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.reader import read_corpus
from cache_tools.text.languages import english_name
from tests.corpus_files import (
    PAIRS,
    REFUSED,
    SAME_PAIRS,
    SENTENCES,
    SOURCES,
    TARGETS,
    TSV,
    UNIT,
    as_csv,
    as_po,
    as_records,
    as_tmx,
    as_xliff,
    rows,
)
from tests.support import DE_EN, run


def read(folder, files, languages=("de", "en"), **options):
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    corpus = read_corpus([str(folder / name) for name in files], *languages, **options)
    return [(pair.source, pair.target) for pair in corpus]


@pytest.mark.parametrize("name", SAME_PAIRS)
def test_every_form_gives_the_same_pairs(tmp_path, name):
    assert read(tmp_path, SAME_PAIRS[name]) == PAIRS


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_broken_or_ambiguous_is_refused(tmp_path, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, REFUSED[message])


def test_columns_by_name_or_number(tmp_path):
    table = rows("Un chien\t{1}\t{0}\n")
    assert read(tmp_path, {"a.tsv": table}, columns="3,2") == PAIRS
    assert read(tmp_path, {"a.tsv": "x\tMine\tYours\n" + table}, columns="yours,mine") == PAIRS


def test_swapped_sides_can_be_overruled_and_an_unknown_language_is_never_refused(tmp_path):
    swapped = [pair[::-1] for pair in SENTENCES]
    for files in ({"a.tsv": rows("{0}\t{1}\n", swapped)}, {"a.en": "".join(TARGETS), "a.de": "".join(SOURCES)}):
        assert read(tmp_path, files, columns="2,1") == SENTENCES
        assert read(tmp_path, files, columns="1,2") == swapped
    assert read(tmp_path, {"a.tsv": rows("{0}\t{1}\n", swapped)}, ("hsb", "en")) == swapped


def test_a_header_of_unknown_words_is_not_a_pair(tmp_path):
    assert read(tmp_path, {"a.tsv": "Lähde\tKohde\n" + rows("{0}\t{1}\n", SENTENCES)}) == SENTENCES
    words = [("Fehler", "Error"), ("Datei", "File"), *PAIRS, ("Hilfe", "Help"), ("Name", "Name")]
    assert read(tmp_path, {"a.tsv": rows("{0}\t{1}\n", words)}) == words


def test_untranslated_lines_that_shift_nothing_are_skipped(tmp_path):
    files = {"a.de": "".join([*SOURCES[:50], "\n", *SOURCES[51:]]), "a.en": "".join([*TARGETS[:8], "\n", *TARGETS[9:]])}
    assert read(tmp_path, files) == SENTENCES[:8] + SENTENCES[9:50] + SENTENCES[51:]


@pytest.mark.parametrize(
    ("header", "language", "column"),
    [
        ("zh-CN\tzh-TW", "zh-Hant", "second"),
        ("Chinese (Simplified)\tChinese (Traditional)", "zh-TW", "second"),
        ("zh-Hans\tzh-Hant", "zh-CN", "first"),
        ("fat\ttw", "twi", "second"),
        ("sr\tMontenegrin", "cnr", "second"),
        ("zh-CN\tfr", "zh-Hant", None),
        ("fat\tfr", "tw", None),
        ("sr\tfr", "cnr", None),
    ],
)
def test_a_variety_reads_its_own_column_or_none(tmp_path, header, language, column):
    files = {"a.tsv": f"en\t{header}\nyes\tfirst\tsecond\n"}
    if column:
        assert read(tmp_path, files, ("en", language)) == [("yes", column)]
    else:
        with pytest.raises(UserError, match="expected columns"):
            read(tmp_path, files, ("en", language))


def test_a_variety_keeps_its_name():
    names = {"zh-TW": "Traditional Chinese", "cnr": "Montenegrin", "tw": "Twi", "prs": "Dari", "cmn": "Chinese"}
    names |= {"pt-BR": "Brazilian Portuguese", "de-DE": "German", "de-LU": "German (Luxembourg)"}
    assert {code: english_name(code) for code in names} == names


@pytest.mark.parametrize(
    ("marked", "text"),
    [
        ("First line<ph>&lt;br/></ph>second line", "First line second line"),
        ('File <ph x="1">%s</ph> of <ph>{count}</ph><ph>&lt;img/></ph>.', "File %s of {count}."),
        ("Un<bpt>&lt;b></bpt>done<ept>&lt;/b></ept><bpt>&lt;li></bpt>Next", "Undone Next"),
        ('Hello <x equiv-text="{{ name }}"/>!', "Hello {{ name }}!"),
    ],
)
def test_inline_codes_keep_placeholders_and_part_words(tmp_path, marked, text):
    for files in ({"a.tmx": as_tmx([("a", marked)])}, {"a.xlf": as_xliff(UNIT.format("a", marked))}):
        assert read(tmp_path, files) == [("a", text)]


def test_plurals_take_the_forms_for_one_and_for_many(tmp_path):
    forms = r"Plural-Forms: nplurals=3; plural=(n==1) ? 0 : (n>=2 && n<=4) ? 1 : 2;"
    message = 'msgid "file"\nmsgid_plural "files"\nmsgstr[0] "soubor"\nmsgstr[1] "soubory"\nmsgstr[2] "souborů"\n'
    assert read(tmp_path, {"cs.po": as_po([], forms) + message}, ("en", "cs")) == [
        ("file", "soubor"),
        ("files", "souborů"),
    ]


@pytest.mark.parametrize(("size", "count", "message"), [(50 << 20, 1, "200 times"), (8 << 20, 4000, "1,048,576 bytes")])
def test_huge_parquet_cells_are_refused_before_they_are_unpacked(tmp_path, size, count, message):
    cells = pyarrow.DictionaryArray.from_arrays([0] * count, ["a" * size])
    table = pyarrow.table({"de": cells, "en": ["b"] * count})
    options = {"compression": "zstd", "store_schema": False, "dictionary_pagesize_limit": 1 << 30}
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", **options)
    with pytest.raises(UserError, match=message):
        read_corpus([str(tmp_path / "a.parquet")], "de", "en")
    assert pyarrow.default_memory_pool().max_memory() < 1 << 30


def test_quotes_in_tsv_swallow_nothing(tmp_path):
    pairs = [('"Offen', '"Open'), ("Mitte", "Middle"), ('Zu"', 'Shut"'), ('"Ganz."', '"Whole."'), ('"Nur', 'hier"')]
    assert read(tmp_path, {"a.tsv": rows("{0}\t{1}\n", pairs)}) == pairs
    quoted = [
        *PAIRS,
        ('Er sagt "ja".', 'He says "yes".'),
        ("Ein\tTab", "A tab"),
        ("Zwei\nZeilen", "Two"),
        ("Drei", "A\nB\nC"),
    ]
    assert read(tmp_path, {"a.tsv": as_csv(quoted, delimiter="\t")}) == quoted


awkward = st.text(st.sampled_from("a ü\r\x85\u2028\u2029\x0c\t\"',;\\<&|#"), max_size=8).map("Ab {} c".format)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(pairs=st.lists(st.tuples(awkward, awkward), min_size=2, max_size=6))
def test_no_character_splits_or_swallows_a_line(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("awkward")
    assert read(folder, {"a.de": rows("{0}\n", pairs), "a.en": rows("{1}\r\n", pairs)}) == pairs
    assert read(folder, {"a.csv": as_csv([("de", "en"), *pairs])}) == pairs
    assert (
        read(folder, {"a.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in as_records(pairs))}) == pairs
    )
    printed = run("logit-cache", "corpus", folder / "a.jsonl", *DE_EN, "--json").splitlines()
    assert [tuple(json.loads(line).values()) for line in printed] == pairs
    untabbed = [tuple(side.replace("\t", " ") for side in pair) for pair in pairs]
    assert read(folder, {"a.tsv": rows("{0}\t{1}\n", untabbed)}) == untabbed
    in_xml = [tuple(side.replace("\x0c", " ") for side in pair) for pair in pairs]
    assert (
        read(folder, {"a.tmx": as_tmx([[escape(side, {"\r": "&#13;"}) for side in pair] for pair in in_xml])}) == in_xml
    )


def test_skipped_pairs_are_counted_and_listed(tmp_path):
    (tmp_path / "a.tsv").write_text(f"{TSV}\tLeer\nLeer\t\n{'x' * 4097}\ty\n{TSV}\n\n")
    summary = run("logit-cache", "corpus", tmp_path / "a.tsv", *DE_EN)
    for expected in (
        "pairs       6",
        "duplicates  3",
        "2 (an empty side): line 4-5",
        "characters): line 6",
        PAIRS[0][0],
    ):
        assert expected in summary


def test_a_limit_still_checks_the_whole_corpus_and_a_sample_is_seeded(tmp_path):
    with pytest.raises(UserError, match="equal line counts"):
        read(tmp_path, {"a.de": "a\nb\nc\n", "a.en": "a\nb\n"}, limit=1)
    files = {"a.tsv": "".join(f"Satz {number}\tSentence {number}\n" for number in range(3000))}
    sample = read(tmp_path, files, sample=50)
    assert sample == read(tmp_path, files, sample=50) != read(tmp_path, files, limit=50)
    assert len(set(sample)) == 50 and all(source.split()[1] == target.split()[1] for source, target in sample)


@pytest.mark.parametrize(("name", "start"), [("a.tsv", b""), ("a.json", b'[{"de": "'), ("a.tmx", b"<tmx><tu><seg>")])
def test_an_endless_record_is_refused_in_bounded_memory(tmp_path, name, start):
    files = {f"{name}.gz": gzip.compress(start) + gzip.compress(b"a" * (1 << 20)) * 2000}
    tracemalloc.start()
    with pytest.raises(UserError, match="limit of 1,048,576 bytes"):
        read(tmp_path, files)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 << 20


def test_xml_entities_neither_explode_nor_fetch(tmp_path):
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    (tmp_path / "secret").write_text("secret")
    for entities in (f'<!ENTITY e0 "ha">{laughs}', f'<!ENTITY e9 SYSTEM "file://{tmp_path}/secret">'):
        with pytest.raises(UserError, match="not well-formed"):
            read(tmp_path, {"a.tmx": as_tmx([("&e9;", "b")], doctype=f"<!DOCTYPE tmx [{entities}]>")})


def test_by_url_with_no_secret_in_the_message(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:secret@127.0.0.1:{server.server_port}/{{}}?key=secret"
        for form in ("gz", "parquet", "json", "tmx"):
            read(tmp_path, SAME_PAIRS[form])
            assert [pair[1:3] for pair in read_corpus([url.format(*SAME_PAIRS[form])], "de", "en")] == PAIRS
        with pytest.raises(UserError, match="404") as refusal:
            read_corpus([url.format("absent.tsv")], "de", "en")
        assert "secret" not in str(refusal.value)
        server.shutdown()


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://me:p@ss@host:8443/a@v1.tsv?token=x", "https://host:8443/a@v1.tsv"),
        ("s3://KEY:se/cret@bucket/a.tsv", "s3://bucket/a.tsv"),
        ("http://host:80/a@v1.tsv", "http://host:80/a@v1.tsv"),
    ],
)
def test_a_urls_name_has_no_secret(url, name):
    assert CorpusFile(url).name == name
