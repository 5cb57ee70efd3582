"""Text indexes, the BM25 model and ranking by text give what Qdrant's own engine gives."""

import contextlib
import random

import pytest
import qdrant_edge as q
from qdrant_client import models as m

WORDS = """
the of and a is not Running runs ran foxes Fox quick quickly generously theory it's don't
Häuser haus über die und Straße café élèves les mangeait niño casas бежал дома и
getUserName user_id HTTPServer URLs 3.5 42 x86_64 C++ e-mail
"""
OPTIONS = [
    {},
    {"tokenizer": "whitespace"},
    {"tokenizer": "prefix", "min_token_len": 2, "max_token_len": 5},
    {"tokenizer": "code"},
    {"lowercase": False, "min_token_len": 3, "max_token_len": 7},
    {"ascii_folding": True},
    {"stopwords": "english", "stemmer": {"type": "snowball", "language": "english"}},
    {"stopwords": {"languages": ["german", "russian"], "custom": ["Fox"]}, "stemmer": {"type": "none"}},
]
MODEL_OPTIONS = [
    *OPTIONS,
    *({"language": language} for language in ["german", "french", "spanish", "russian"]),
    {"k": 2.0, "b": 0.3, "avg_len": 9.0},
]


def sentences(seed, count, longest):
    chance = random.Random(seed)
    return [" ".join(chance.choices(WORDS.split(), k=chance.randint(1, longest))) for _ in range(count)]


def for_edge(options):
    given = dict(options)
    if tokenizer := given.get("tokenizer"):
        given["tokenizer"] = getattr(q.TokenizerType, tokenizer.title())
    match given.get("stopwords"):
        case str(language):
            given["stopwords"] = getattr(q.Language, language.title())
        case {"languages": languages, "custom": custom}:
            given["stopwords"] = q.StopwordsSet(
                {getattr(q.Language, it.title()) for it in languages}, set(custom)
            )
    match given.get("stemmer"):
        case {"language": language}:
            given["stemmer"] = q.SnowballParams(getattr(q.SnowballLanguage, language.title()))
        case {}:
            given["stemmer"] = q.DisabledStemmer()
    return given


@pytest.fixture
def embedding(server, transport):
    """A client that leaves documents to the server."""
    with contextlib.closing(server.client(transport, cloud_inference=True)) as client:
        yield client


def document(text, options=None):
    return m.Document(text=text, model="qdrant/bm25", options=options)


def scores(points):
    return {point.id: pytest.approx(point.score, rel=1e-5) for point in points}


@pytest.mark.parametrize("options", MODEL_OPTIONS, ids=str)
def test_documents_get_the_terms_and_weights_of_qdrant(embedding, name, options):
    model, texts = q.Bm25(q.Bm25Config(**for_edge(options))), sentences(1, 40, 25)
    embedding.create_collection(name, sparse_vectors_config={"words": m.SparseVectorParams()})
    points = [
        m.PointStruct(id=id, vector={"words": document(text, options)}) for id, text in enumerate(texts)
    ]
    embedding.upsert(name, points)
    stored = []
    for point in embedding.scroll(name, limit=100, with_vectors=True)[0]:
        ours, theirs = point.vector["words"], model.embed_document(texts[point.id])
        assert (ours.indices, ours.values) == (theirs.indices, pytest.approx(theirs.values)), texts[point.id]
        stored.append(dict(zip(theirs.indices, theirs.values, strict=True)))
    for text in sentences(2, 5, 4):
        terms = model.embed_query(text).indices
        sums = {id: sum(weights.get(term, 0) for term in terms) for id, weights in enumerate(stored)}
        found = embedding.query_points(name, document(text, options), using="words", limit=100).points
        assert scores(found) == {id: total for id, total in sums.items() if total}


def test_idf_is_counted_within_a_corpus(embedding, name):
    sparse = {"words": m.SparseVectorParams(modifier=m.Modifier.IDF)}
    embedding.create_collection(name, sparse_vectors_config=sparse)
    embedding.create_collection(f"{name}-alone", sparse_vectors_config=sparse)
    points = [
        m.PointStruct(id=id, vector={"words": document(text)}, payload={"odd": id % 2})
        for id, text in enumerate(sentences(3, 60, 10))
    ]
    embedding.upsert(name, points)
    embedding.upsert(f"{name}-alone", points[1::2])
    odd = m.Filter(must=[m.FieldCondition(key="odd", match=m.MatchValue(value=1))])
    search = {"query": document("quick foxes theory"), "using": "words", "query_filter": odd, "limit": 60}
    alone = {point.id: point.score for point in embedding.query_points(f"{name}-alone", **search).points}
    within = m.SearchParams(idf=m.IdfCorpusParams(corpus=odd))
    assert scores(embedding.query_points(name, search_params=within, **search).points) == alone
    assert scores(embedding.query_points(name, **search).points) != alone


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_text_index_filters_and_ranks_as_in_qdrant(client, name, tmp_path, options):
    texts = sentences(4, 80, 15)
    shard = q.EdgeShard.create(
        str(tmp_path), q.EdgeConfig(q.EdgeVectorParams(1, q.Distance.Dot), wal_enabled=False)
    )
    theirs = q.TextIndexParams(**for_edge(options), phrase_matching=True, scoring=True)
    shard.update(q.UpdateOperation.create_field_index("t", theirs))
    shard.update(
        q.UpdateOperation.upsert_points([q.Point(id, [1.0], {"t": it}) for id, it in enumerate(texts)])
    )
    client.create_collection(name, m.VectorParams(size=1, distance="Dot"))
    client.create_payload_index(
        name, "t", m.TextIndexParams(type="text", **options, phrase_matching=True, scoring=True)
    )
    client.upsert(
        name, [m.PointStruct(id=id, vector=[1.0], payload={"t": it}) for id, it in enumerate(texts)]
    )

    matches = [(m.MatchText, q.MatchText, "text"), (m.MatchTextAny, q.MatchTextAny, "text_any")]
    # In Qdrant each prefix has a position of its own, so a phrase of prefixes means something else there.
    matches += [(m.MatchPhrase, q.MatchPhrase, "phrase")] * (options.get("tokenizer") != "prefix")
    for text in sentences(5, 20, 2):
        for our_match, their_match, member in matches:
            ours = m.Filter(must=[m.FieldCondition(key="t", match=our_match(**{member: text}))])
            their_filter = q.Filter(must=[q.FieldCondition("t", match=their_match(text))])
            expected = shard.scroll(q.ScrollRequest(filter=their_filter, limit=100))[0]
            assert [it.id for it in client.scroll(name, ours, 100)[0]] == [it.id for it in expected], (
                member,
                text,
            )
        expected = shard.query(q.QueryRequest(query=q.TextQuery("t", text), limit=100))
        found = client.query_points(name, m.TextQuery(text=text), using="t", limit=100).points
        assert scores(found) == {point.id: point.score for point in expected}, text


def test_the_index_that_dify_declares_finds_chinese_words_and_is_echoed(client, name):
    index = m.TextIndexParams(
        type="text", tokenizer="multilingual", min_token_len=2, max_token_len=20, lowercase=True
    )
    client.create_collection(name, m.VectorParams(size=1, distance="Dot"))
    client.create_payload_index(name, "page_content", index)
    texts = ["我喜欢向量数据库", "使用Python编程", "今日は天気がいい"]
    client.upsert(
        name,
        [m.PointStruct(id=id, vector=[1.0], payload={"page_content": it}) for id, it in enumerate(texts)],
    )
    for id, word in enumerate(["数据库", "python", "天気"]):
        having = m.Filter(must=[m.FieldCondition(key="page_content", match=m.MatchText(text=word))])
        assert [point.id for point in client.scroll(name, having)[0]] == [id]
    assert client.get_collection(name).payload_schema["page_content"].params == index
