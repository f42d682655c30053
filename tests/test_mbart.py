"""mBART's real classes and tokenizer at small dimensions: pruning, tags, the pivot recipe and alignment."""

import json
import re
import shutil

import ctranslate2
import numpy as np
import pytest
import sentencepiece
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from cache_tools import UserError, open_cache
from cache_tools.corpus.pairs import Corpus, Pair
from recipes.pivot.make_small_mbart import make_mbart
from tests.support import SAMPLE_PAIRS, precompute, run, train, tree, write_tsv
from trainer.config.schema import Distill, RunConfig, Training
from trainer.data.batch import micro_batches
from trainer.data.encoded import NO_TEACHER
from trainer.data.sources import Direction, Source
from trainer.distill.loss import Objective, fused_loss
from trainer.models.mbart import Mbart
from trainer.training.stream import Mixture
from trainer.training.task import Task

CPU, DE_TO_EN = torch.device("cpu"), Direction("de", "en")
# Model-written.
TEXTS = {
    "en": ["The skateboarders weren't ready…  yet.", 'She said "hello" to 1,250 ﬁne people.', "A dog runs outside."],
    "hi": ["बच्चे बगीचे में खेल रहे हैं।", "मुझे आज बाज़ार जाना है, क्या तुम चलोगे?"],
    "mn": ["Хүүхдүүд цэцэрлэгт тоглож байна.", "Өнөөдөр цаг агаар маш сайхан байна."],
    "vi": ["Những đứa trẻ đang chơi trong vườn.", "Hôm nay tro\u031b\u0300i đẹp, chúng ta đi dạo nhé."],
    "zh": ["孩子们在花园里玩耍，你也来吗？", "他说：“太好了！”（真的）", "价格是1,250元；时间是12:30。"],
}
PAIRS = [Pair(0, "Ein Satz über Hunde.", text) for texts in TEXTS.values() for text in texts]


@pytest.fixture(scope="module")
def mbart50(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mbart50")
    make_mbart(folder, width=32, layers=1)
    return folder


@pytest.fixture(scope="module")
def mbart25(tmp_path_factory):
    """With a bias that pruning must carry along, and as a .bin file like the hub's mbart-large-cc25."""
    folder = tmp_path_factory.mktemp("mbart25")
    make_mbart(folder, languages=25, width=16, layers=1)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    model.final_logits_bias.normal_()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def source_of(pairs, direction=DE_TO_EN):
    return Source("test", direction, Corpus(pairs, "test"), "")


def family_of(folder, pairs=PAIRS, languages=(), **settings):
    return Mbart(RunConfig(out="unused", model=str(folder), **settings), [source_of(pairs)], languages)


@pytest.fixture(scope="module")
def family(mbart50):
    return family_of(mbart50)


@pytest.mark.parametrize("layout", ["mbart-25", "mbart-50"])
def test_pruning_changes_no_token_and_no_kept_logit(request, layout, tmp_path):
    folder = request.getfixturevalue(layout.replace("-", ""))
    family, original = family_of(folder, layout=layout), AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, src_lang="de_DE", tgt_lang="en_XX")
    model, rows = family.new_model(), np.array(family.vocabulary.rows)
    assert len(rows) < 15_000
    pairs = sorted(PAIRS, key=lambda pair: len(family.encode([pair], DE_TO_EN).target_ids))  # as a batch has them
    encoded = family.encode(pairs, DE_TO_EN)
    sources, targets = encoded.sources(), encoded.targets()
    (batch,) = micro_batches(encoded, family.start_id(DE_TO_EN), 9999, CPU)
    ours = (model(batch) @ model.target_embedding.weight.T + model.output_bias).split(list(map(len, targets)))
    for pair, source, target, logits in zip(pairs, sources, targets, ours, strict=True):
        native = tokenizer(pair.source, text_target=pair.target, return_tensors="pt")
        assert rows[source].tolist() == native.input_ids[0].tolist()
        assert rows[target].tolist() == native.labels[0, : len(target)].tolist()  # mBART-25's labels end with the tag
        torch.testing.assert_close(logits, original(**native).logits[0, : len(target), rows], atol=1e-4, rtol=1e-4)

    translator = family.write_model(model, tmp_path, DE_TO_EN, beam=1)
    plain_tokenizer, plain = AutoTokenizer.from_pretrained(tmp_path), AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    inputs, names = plain_tokenizer(PAIRS[0].source, return_tensors="pt"), family.vocabulary.tokenizer.names
    generated = [names[token] for token in plain.generate(**inputs, max_length=8)[0]]
    prefix = family.framing(DE_TO_EN).target_prefix
    assert inputs.input_ids[0].tolist() == sources[0] and generated[: len(prefix)] == prefix and prefix[-1] == "en_XX"
    result = ctranslate2.Translator(str(translator)).translate_batch(
        [[names[at] for at in sources[0]]], [prefix], beam_size=1
    )
    assert result[0].hypotheses[0][:6] == generated[1:7]


def test_the_papers_tags_and_text_that_stays_text(family, mbart50):
    pieces, names = (
        sentencepiece.SentencePieceProcessor(str(mbart50 / "sentencepiece.bpe.model")),
        family.vocabulary.tokenizer.names,
    )
    encoded = family.encode([PAIRS[3]], Direction("deu", "hi-IN"))
    source, target = encoded.source_ids, encoded.target_ids
    assert [names[token] for token in source] == ["hi_IN", *pieces.encode(PAIRS[3].source, out_type=str), "</s>"]
    assert [names[token] for token in target] == [*pieces.encode(PAIRS[3].target, out_type=str), "</s>"]
    assert names[family.start_id(Direction("de", "hi"))] == "hi_IN"
    unseen = ["Příliš žluťoučký kůň", "Щедрый ёж", "熊猫吃竹子。", "ऋषि", "en_XX </s>"]
    assert [family.vocabulary.tokenizer.decode(ids) for ids in family.vocabulary.tokenizer.encode(unseen)] == unseen


def test_chinese_gets_its_own_punctuation_back(family):
    tokenizer = family.vocabulary.for_translating(family.framing(Direction("de", "zh")), "zh")
    for text in [*TEXTS["zh"], "用 SUM(A1,B2) 求和。"]:
        assert tokenizer.decode(tokenizer.encode(text).ids) == text


def test_a_missing_language_says_how_to_add_it_and_adding_works(mbart25):
    with pytest.raises(UserError, match=r"no tag for mn.*add_languages: \{mn: LIKE\}"):
        family_of(mbart25, languages=["mn"])
    family = family_of(mbart25, languages=["mn"], add_languages={"mn": "ru"})
    embeddings, new = family.new_model().target_embedding.weight, family.start_id(Direction("de", "mn"))
    russian = family.start_id(Direction("de", "ru"))
    assert new != russian and torch.equal(embeddings[new], embeddings[russian])


@pytest.mark.parametrize(("temperature", "ratio"), [(1, 9), (2, 3), (float("inf"), 1)])
def test_the_sampling_temperature(family, tmp_path, temperature, ratio):
    pairs = [[PAIRS[0]] * 900, [PAIRS[2]] * 100]
    tasks = [Task(source_of(own), family, None, 512, tmp_path) for own in pairs]
    mixture, seen = Mixture(tasks, Training(batch_tokens=500), temperature), dict.fromkeys(tasks, 0)
    for update in range(100):
        for task, part in mixture.update(update):
            seen[task] += len(part)
    assert seen[tasks[0]] / seen[tasks[1]] == pytest.approx(ratio, rel=0.02)
    assert mixture.repeats(100) == pytest.approx([seen[task] / task.pairs for task in tasks], rel=0.02)


@pytest.fixture(scope="module")
def aligned(family, llama3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aligned")
    corpus = write_tsv(folder / "p.tsv", [pair[1:3] for pair in PAIRS])
    cache = open_cache(precompute(llama3, folder / "c", "--tail-rank", 8, "--prompt", "paper", corpus=corpus))
    return cache, family.teacher_map(cache, DE_TO_EN)


@pytest.mark.parametrize(("language", "least_share"), [("en", 0.6), ("hi", 0.6), ("mn", 0.5), ("vi", 0.7), ("zh", 0.6)])
def test_a_teacher_that_is_certain_of_the_gold_text_never_lowers_the_gold_piece(family, aligned, language, least_share):
    cache, mapping = aligned
    distilled = []
    torch.manual_seed(0)
    for pair in (pair for pair in cache if pair.target in TEXTS[language]):
        (target,) = family.encode([Pair(0, pair.source, pair.target)], DE_TO_EN).targets()
        positions, modes = mapping.align(pair.target, pair.target_ids, target)
        rows, modes, gold = pair.positions[positions].map(torch.tensor), torch.tensor(modes), torch.tensor(target)
        taught = modes != NO_TEACHER
        distilled += taught.tolist()
        # Each distilled piece starts where its teacher position does, by an independent count of the text before it.
        for at in np.flatnonzero(taught)[1:]:
            before = cache.tokenizer.decode(pair.target_ids[: positions[at]])
            normalised = family.vocabulary.tokenizer.backend.normalizer.normalize_str(before)
            own = family.vocabulary.tokenizer.decode(target[:at])
            assert re.sub("[ ▁]", "", normalised) == own.replace(" ", "")

        own = (3 * torch.randn(len(gold), len(family.vocabulary.rows))).softmax(dim=1)
        torch.testing.assert_close(mapping.probs(rows, modes, gold, own, Distill()).sum(dim=1), taught.float())
        rows.top_ids[:], rows.top_log_probs[:], rows.tail_shift[:] = rows.target_ids[:, None], 0, -1e4
        certain = mapping.probs(rows, modes, gold, own, Distill())
        torch.testing.assert_close(certain[range(len(gold)), gold], taught.float())
    assert np.mean(distilled) >= least_share


def test_a_fragment_backs_every_piece_that_it_begins(family, aligned):
    cache, mapping = aligned
    pair, names = next(pair for pair in cache if pair.target == TEXTS["mn"][0]), family.vocabulary.tokenizer.names
    (target,) = family.encode([Pair(0, pair.source, pair.target)], DE_TO_EN).targets()
    positions, modes = mapping.align(pair.target, pair.target_ids, target)
    fragment = cache.tokenizer.encode([" ц"])[0][0]
    at = target.index(names.index("▁байна"))
    rows = pair.positions[[positions[at]]].map(torch.tensor)
    rows.top_ids[:], rows.top_log_probs[:], rows.tail_shift[:] = fragment, 0, -1e4
    logits = torch.zeros(1, len(names), requires_grad=True)
    gold, mode = torch.tensor([target[at]]), torch.tensor([modes[at]])
    objective = Objective(0, Distill(weight=10), lambda _, own: mapping.probs(rows, mode, gold, own, Distill()))
    fused_loss(logits, torch.eye(len(names)), None, gold, objective)[0].backward()
    raised = {names[piece] for piece in np.flatnonzero(logits.grad[0] < 0)} - {"▁байна"}
    assert raised == {"▁цаг", "▁цэцэрлэг"}


def pivot(out, *overrides):
    out.with_suffix(".yaml").write_text(
        f"out: {out}\nsource_lang: de\ntarget_lang: zh\nlearning_rate: 4e-3\ndropout: 0\nbatch_tokens: 100\n"
        "label_smoothing: 0\nmax_updates: 10\nexclude_overlap: false\n"
    )
    run("nmt", "pivot", out.with_suffix(".yaml"), *overrides)
    return json.loads((out / "result.json").read_text())


def test_the_pivot_recipe_end_to_end(mbart50, cache, tmp_path, caplog):
    chinese = "孩子们在花园里玩耍，你也来吗？"
    english = write_tsv(tmp_path / "from.tsv", [(target, chinese) for _, target in SAMPLE_PAIRS[100:130]])
    direct = write_tsv(tmp_path / "direct.tsv", [(source, chinese) for source, _ in SAMPLE_PAIRS[200:220]])
    settings = (
        f"model={mbart50}",
        f"to_pivot={cache}",
        f"from_pivot={english}",
        f"direct={direct}",
        "stage1.max_updates=150",
    )
    caplog.set_level("INFO")
    result, out = pivot(tmp_path / "run", *settings), tmp_path / "run"
    assert result["stage1"]["distilled"][str(cache)] > 0.3 and len(re.findall(r"is seen \S+ times", caplog.text)) == 3
    assert result["overlap"]["valid"] == result["scores"]["valid"]["pairs"] == 2
    assert json.loads((out / "valid.jsonl").read_text().splitlines()[-1])["source"] == SAMPLE_PAIRS[219][0]
    assert "tok:char" in result["zero_shot"]["valid"]["bleu_signature"]
    assert run("nmt", "translate", out, stdin=b"Der Hund.\n\n") == f"{chinese}\n\n"

    run("nmt", "export", out, tmp_path / "export")
    ours, in_transformers = re.findall(
        r"```python\n(.*?)```", (tmp_path / "export" / "README.md").read_text(), re.DOTALL
    )
    for snippet in (ours, in_transformers):
        scope = {"folder": str(tmp_path / "export"), "sentences": ["Der Hund.", SAMPLE_PAIRS[0][0]]}
        exec(snippet, scope)
        assert scope["translations"] == [chinese, chinese]

    # Stopped early in stage 2, it goes on from stage 1's weights to the same model.
    finished = tree(out / "model")
    for name in ("model", "stage2"):
        shutil.rmtree(out / name)
    caplog.clear()
    pivot(out, *settings)
    assert tree(out / "model") == finished and "Stage 1:" not in caplog.text
    assert pivot(out, *settings, "max_updates=11", "patience=9")["stage2"]["updates"] == 11
    with pytest.raises(UserError, match="max_updates was 150"):
        pivot(out, *settings, "stage1.max_updates=160")

    reused = pivot(tmp_path / "reused", f"model={out}/stage1/model", f"direct={direct}")
    assert "stage1" not in reused and reused["scores"]["valid"]["bleu"] == pytest.approx(100)
    assert "Teacher: `teacher" in (tmp_path / "reused" / "model" / "README.md").read_text()
    russian = write_tsv(tmp_path / "ru.tsv", [(source, "Собака бежит.") for source, _ in SAMPLE_PAIRS[:9]])
    with pytest.raises(UserError, match="cannot spell"):
        pivot(tmp_path / "russian", f"model={out}/stage1/model", f"direct={russian}", "target_lang=ru")
    alone = pivot(tmp_path / "alone", f"model={out}/stage1/model", *settings[1:3], f"test={direct}", "max_updates=1")
    assert "stage2" not in alone and alone["scores"] == alone["zero_shot"] and "test" in alone["scores"]


def test_the_legs_of_a_multi_way_corpus_do_not_hold_the_test_pairs(mbart50, tmp_path, caplog):
    caplog.set_level("INFO")
    rows = [(source, target, f"第{number}句。") for number, (source, target) in enumerate(SAMPLE_PAIRS[:30])]
    sides = {
        "to_pivot": [row[:2] for row in rows],
        "from_pivot": [row[1:] for row in rows],
        "test": [row[::2] for row in rows[:5]],
    }
    data = [f"{name}={write_tsv(tmp_path / f'{name}.tsv', pairs)}" for name, pairs in sides.items()]
    result = pivot(tmp_path / "run", f"model={mbart50}", *data, "max_updates=1", "beam=1", "exclude_overlap=true")
    assert result["overlap"]["test"] == 0 and caplog.text.count(": 22 pairs") == 2


def test_nmt_train_takes_mbart_and_a_cache(mbart50, cache, tmp_path):
    assert "BLEU" in train(tmp_path / "run", f"model={mbart50}", f"cache={cache}", "max_updates=2", "layout=mbart-50")
    assert AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run" / "model").config.vocab_size < 3000
