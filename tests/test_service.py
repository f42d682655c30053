"""The service, as a real uvicorn process."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cache_tools import UserError, open_cache
from teacher_server.service.schemas import MAX_BODY_BYTES, MAX_QUEUED_JOBS
from tests.serving import Server, wait_for
from tests.support import BIN, DE_EN, SAMPLE, SAMPLE_PAIRS, precompute, run, shell, tree, write_tsv
from tests.teachers import CONCISE, Plain, small_teacher

LANGUAGES = {"source_lang": "de", "target_lang": "en"}
LONG_JOB = SAMPLE_PAIRS * 50


@pytest.fixture(scope="module")
def server(teacher, tmp_path_factory):
    with Server(teacher, tmp_path_factory.mktemp("store")) as running:
        yield running


def body(pairs, **settings):
    return LANGUAGES | {"pairs": [{"source": source, "target": target} for source, target in pairs]} | settings


def submit(server, pairs, **settings):
    return server.http.post("/v1/jobs", json=body(pairs, **settings)).raise_for_status().json()["id"]


def test_a_remote_run_leaves_the_local_cache_and_imports_no_model(server, cache, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None); "
        "from teacher_server.commands.precompute_cli import main; main()"
    )
    options = [SAMPLE, *DE_EN, "--limit", "60", "--tail-rank", "16", "--out", tmp_path / "c", "--server", server.url]
    result = subprocess.run([sys.executable, "-c", code, *options], capture_output=True, text=True)
    assert "caching: 100%" in result.stderr and tree(tmp_path / "c") == tree(cache)

    next((tmp_path / "c").glob("shards/000002-*/top_ids/c.0.0")).write_bytes(b"")
    next(server.store.glob("caches/*/shards/000002-*/top_ids/c.0.0")).write_bytes(b"")
    run("precompute-logits", *options)
    assert tree(tmp_path / "c") == tree(cache)
    with pytest.raises(UserError, match="no other teacher"):
        run("precompute-logits", *options, "--teacher", "someone/else")


def test_the_same_submission_is_one_job_with_one_cache(server):
    job = submit(server, SAMPLE_PAIRS[:9])
    lines = "".join(json.dumps(pair) + "\n" for pair in body(SAMPLE_PAIRS[:9])["pairs"])
    corpus = server.http.put("/v1/corpora", content=lines).json()["corpus"]
    again = server.http.post("/v1/jobs", json={"source_lang": "deu", "target_lang": "EN", "corpus": corpus})
    assert again.json()["id"] == job != submit(server, SAMPLE_PAIRS[:9], top_k=4)
    assert server.finished(job)["state"] == "done"
    assert [one["id"] for one in server.http.get("/v1/jobs").json()].count(job) == 1
    summary = server.http.get(f"/v1/caches/{job}").json()
    assert (summary["pairs"], summary["complete"]) == (9, True) and summary in server.http.get("/v1/caches").json()


def test_32_clients_get_right_answers_during_a_job(server, teacher):
    job, plain = submit(server, LONG_JOB), Plain(teacher)
    wait_for(lambda: server.job(job)["positions_done"])

    def ask(pair):
        return server.http.post("/v1/score", json=body([pair], temperature=2)).raise_for_status().json()["pairs"][0]

    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(ask, SAMPLE_PAIRS[:64]))
    sources = [source for source, _ in SAMPLE_PAIRS[:2]]
    translated = server.http.post("/v1/translate", json=LANGUAGES | {"sentences": [*sources, ""]}).json()
    assert server.job(job)["state"] == "running"
    assert server.http.delete(f"/v1/jobs/{job}").json()["state"] == "cancelled"

    for (source, target), answer in zip(SAMPLE_PAIRS, answers, strict=False):
        expected = (plain.logits(plain.chat(CONCISE.format(source)), target) / 2).log_softmax(dim=1).topk(5)
        np.testing.assert_allclose(answer["top_log_probs"], expected.values, atol=1e-3)
    local = run("teacher", "translate", *DE_EN, "--teacher", teacher, stdin="\n".join(sources).encode())
    assert translated["translations"] == [*local.splitlines(), ""]


def test_a_client_deletes_what_no_job_needs(server):
    job = server.job(submit(server, LONG_JOB, top_k=7))
    paths = f"/v1/caches/{job['id']}", f"/v1/corpora/{job['corpus']}"
    wait_for(lambda: server.job(job["id"])["positions_done"])
    assert [server.http.delete(path).status_code for path in paths] == [409, 409]
    assert job["corpus"] in [one["corpus"] for one in server.http.get("/v1/corpora").json()]
    server.http.delete(f"/v1/jobs/{job['id']}")
    assert [server.http.delete(path).status_code for path in paths * 2] == [204, 204, 404, 404]
    assert not [*server.store.rglob(f"{job['id']}*"), *server.store.rglob(f"{job['corpus']}*")]


def test_work_stops_when_its_client_leaves(server):
    with pytest.raises(httpx.ReadTimeout):
        sentences = [f"{source} " * 8 for source, _ in SAMPLE_PAIRS[:64]]
        server.http.post("/v1/translate", json=LANGUAGES | {"sentences": sentences}, timeout=0.3)
    wait_for(lambda: 'endpoint="translate",status="499"' in server.http.get("/metrics").text, 60)


def test_the_origin_reaches_the_services_cache(server):
    pairs = [{"source": "Ja.", "target": "Yes.", "origin": origin} for origin in ("real", "teacher-target")]
    job = server.finished(server.http.post("/v1/jobs", json=LANGUAGES | {"pairs": pairs}).json()["id"])["id"]
    assert [pair.origin for pair in open_cache(server.store / "caches" / f"{job}.zarr")] == ["real", "teacher-target"]


def test_changed_weights_are_not_served_under_the_old_revision(teacher, tmp_path):
    folder = shutil.copytree(teacher, tmp_path / "teacher")
    with Server(folder, tmp_path / "store") as server:
        server.http.post("/v1/unload")
        small_teacher(folder, seed=1)
        for endpoint in ("/v1/score", "/v1/jobs"):
            assert "have changed" in server.http.post(endpoint, json=body(SAMPLE_PAIRS[:3])).json()["detail"]
        shutil.copytree(teacher, folder, dirs_exist_ok=True)
        assert server.finished(submit(server, SAMPLE_PAIRS[:3]))["state"] == "done"


def test_a_bad_job_fails_alone(server):
    bad, good = submit(server, SAMPLE_PAIRS[:2], shots=5), submit(server, SAMPLE_PAIRS[:3])
    assert "5 shots need" in server.finished(bad)["error"]
    assert server.finished(good)["state"] == "done"


def test_limits_are_named(server):
    def refusal(response):
        return response.status_code, response.json()["detail"]

    post = server.http.post
    for content in (b" " * (MAX_BODY_BYTES + 1), iter([b" " * (1 << 20)] * 17)):
        status, detail = refusal(post("/v1/score", content=content, headers={"content-type": "application/json"}))
        assert status == 413 and f"{MAX_BODY_BYTES:,}" in detail
    for request, limit in [
        (body([("a" * 4097, "b")]), "4096"),
        (body(LONG_JOB[:65]), "64"),
        (body([("§" * 900, "b")]), "1024"),
    ]:
        status, detail = refusal(post("/v1/score", json=request))
        assert status == 422 and limit in detail

    jobs = [submit(server, LONG_JOB), *(submit(server, LONG_JOB[:1], top_k=k) for k in range(1, MAX_QUEUED_JOBS))]
    status, detail = refusal(post("/v1/jobs", json=body(LONG_JOB[:2])))
    for job in reversed(jobs):
        server.http.delete(f"/v1/jobs/{job}")
    assert status == 429 and str(MAX_QUEUED_JOBS) in detail


def test_a_client_names_no_path_no_model_and_no_code(server, tmp_path):
    job = server.finished(submit(server, SAMPLE_PAIRS[:3]))["id"]
    assert server.http.get(f"/v1/caches/{job}/files/zarr.json").status_code == 200
    for name in ("%2e%2e/%2e%2e/lock", f"{server.store}/lock"):
        assert server.http.get(f"/v1/caches/{job}/files/{name}").status_code == 404
    (tmp_path / "prompt.txt").write_text("{source}")
    for extra in ({"teacher": "gpt2"}, {"out": str(tmp_path)}, {"prompt": str(tmp_path / "prompt.txt")}):
        assert server.http.post("/v1/jobs", json=body(SAMPLE_PAIRS[:3], **extra)).status_code == 422
    template = "{{ 7 * 7 }} {source.__class__} {source}"
    job = server.finished(submit(server, SAMPLE_PAIRS[:3], prompt=template))["id"]
    assert template in server.http.get(f"/v1/caches/{job}").json()["rendered_prompt"]
    for header in ({"host": "rebound.example"}, {"origin": "https://page.example"}):
        assert server.http.post("/v1/unload", headers=header).status_code == 403


def test_metrics(server):
    server.finished(submit(server, SAMPLE_PAIRS[:4]))
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert samples["stillhouse_jobs", "done"] == sum(
        job["state"] == "done" for job in server.http.get("/v1/jobs").json()
    )
    assert samples["stillhouse_positions_total",] > 0 < samples["stillhouse_request_seconds_count", "submit_job", "200"]


def test_schemathesis_finds_no_fault(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", 15, "--seed", 1, "--phases", "examples,coverage,fuzzing"]
    result = shell("schemathesis", "run", f"{server.url}/openapi.json", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stdout


def test_a_token_a_kill_and_an_idle_unload(teacher, tmp_path):
    corpus = write_tsv(tmp_path / "corpus.tsv", SAMPLE_PAIRS * 3)
    token = ("--token-file", tmp_path / "token")
    with Server(teacher, tmp_path / "store", *token, "--unload-after", 2) as server:
        assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
        for header in ({}, {"authorization": "Bearer wrong"}):
            assert {server.http.get(path, headers=header).status_code for path in ("/v1/jobs", "/metrics")} == {401}
        server.http.headers["authorization"] = f"Bearer {(tmp_path / 'token').read_text().strip()}"

        options = [corpus, *DE_EN, "--out", tmp_path / "remote", "--server", server.url, *token]
        with subprocess.Popen([BIN / "precompute-logits", *options]) as client:
            try:
                wait_for(lambda: len(list(server.store.glob("caches/*/records/*/zarr.json"))) >= 3)
                queued = submit(server, SAMPLE_PAIRS[:5])
                server.kill()
                finished = {path: path.stat().st_mtime_ns for path in server.store.glob("caches/*/*/00000[01]*/**/*")}
                assert not list(server.store.glob("caches/*/records/000009"))
                server.start()
                assert client.wait(180) == 0
            finally:
                client.kill()
        assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
        assert tree(tmp_path / "remote") == tree(precompute(teacher, tmp_path / "local", corpus=corpus, limit=9999))
        assert server.finished(queued)["state"] == "done"

        wait_for(lambda: not server.http.get("/healthz").json()["model_loaded"])
        assert server.http.post("/v1/score", json=body(SAMPLE_PAIRS[:1])).status_code == 200
