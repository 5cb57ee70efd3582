"""The vector stores of LangChain, LlamaIndex and Haystack, unchanged, with embeddings that count words."""

import uuid
from collections import Counter

from qdrant_client import models as m

TEXTS = {
    "red apple": {"kind": "fruit", "year": 2020},
    "red red apple": {"kind": "fruit", "year": 2021},
    "green apple pie": {"kind": "dish", "year": 2022},
    "red car": {"kind": "vehicle", "year": 2023},
    "blue zeppelin": {"kind": "vehicle", "year": 2024},
}
IDS = {text: str(uuid.uuid5(uuid.NAMESPACE_OID, text)) for text in TEXTS}
# Only the sparse embedding knows the last word, so only a hybrid search can find it.
WORDS = ["red", "green", "blue", "apple", "pie", "car", "zeppelin"]
DIMENSION = len(WORDS)


def dense(text):
    return [float(text.split().count(word)) for word in WORDS[:-1]] + [0.1]


def sparse(text):
    counts = Counter(WORDS.index(word) for word in text.split() if word in WORDS)
    return {"indices": list(counts), "values": [float(count) for count in counts.values()]}


def test_langchain(server, transport, name):
    from langchain_core.embeddings import Embeddings
    from langchain_qdrant import QdrantVectorStore, RetrievalMode, SparseEmbeddings, SparseVector

    class Dense(Embeddings):
        def embed_query(self, text):
            return dense(text)

        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

    class Sparse(SparseEmbeddings):
        embed_documents = Dense.embed_documents

        def embed_query(self, text):
            return SparseVector(**sparse(text))

    def make(collection, **more):
        texts, metadata, ids = list(TEXTS), list(TEXTS.values()), list(IDS.values())
        options = server.options(transport) | more
        return QdrantVectorStore.from_texts(texts, Dense(), metadata, ids, collection, **options)

    def contents(documents):
        return [document.page_content for document in documents]

    store = make(name)
    assert contents(store.similarity_search("red apple", k=2)) == ["red apple", "red red apple"]
    vehicles = m.Filter(must=[m.FieldCondition(key="metadata.kind", match=m.MatchValue(value="vehicle"))])
    assert contents(store.similarity_search("red apple", filter=vehicles)) == ["red car", "blue zeppelin"]
    varied = contents(store.max_marginal_relevance_search("red red apple apple pie", k=2, lambda_mult=0.5))
    assert varied == ["red apple", "green apple pie"]
    assert store.delete([IDS["red apple"]])
    assert contents(store.get_by_ids([IDS["red apple"], IDS["red car"]])) == ["red car"]

    # Opening it again checks the echoed configuration.
    again = QdrantVectorStore.from_existing_collection(name, Dense(), **server.options(transport))
    assert contents(again.similarity_search("red apple", k=1)) == ["red red apple"]

    hybrid = make(f"{name}-hybrid", retrieval_mode=RetrievalMode.HYBRID, sparse_embedding=Sparse())
    assert set(contents(hybrid.similarity_search("car zeppelin zeppelin", k=2))) == {
        "red car",
        "blue zeppelin",
    }


def test_llama_index(server, transport, name):
    from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
    from llama_index.vector_stores.qdrant import QdrantVectorStore

    def encode(texts):
        return [sparse(text)["indices"] for text in texts], [sparse(text)["values"] for text in texts]

    def node(text):
        source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id=TEXTS[text]["kind"])}
        return TextNode(
            id_=IDS[text], text=text, metadata=TEXTS[text], embedding=dense(text), relationships=source
        )

    def search(store, text, **more):
        query = VectorStoreQuery(query_embedding=dense(text), query_str=text, similarity_top_k=2, **more)
        return [found.text for found in store.query(query).nodes]

    def where(key, operator, value):
        return MetadataFilters(filters=[MetadataFilter(key=key, operator=operator, value=value)])

    client = server.client(transport)
    store = QdrantVectorStore(name, client)
    store.add([node(text) for text in TEXTS])
    assert search(store, "red apple") == ["red apple", "red red apple"]
    assert search(store, "red apple", filters=where("year", ">", 2022)) == ["red car", "blue zeppelin"]
    assert search(store, "red apple", filters=where("kind", "nin", ["fruit", "vehicle"])) == [
        "green apple pie"
    ]
    store.delete("fruit")
    store.delete_nodes([IDS["red car"]])
    assert {found.text for found in QdrantVectorStore(name, client).get_nodes()} == {
        "green apple pie",
        "blue zeppelin",
    }

    encoders = {"sparse_doc_fn": encode, "sparse_query_fn": encode}
    hybrid = QdrantVectorStore(f"{name}-hybrid", client, enable_hybrid=True, **encoders)
    hybrid.add([node(text) for text in TEXTS])
    found = search(hybrid, "car zeppelin zeppelin", mode="hybrid", sparse_top_k=2, hybrid_top_k=2)
    assert set(found) == {"red car", "blue zeppelin"}


def test_haystack(server, transport, name):
    from haystack import Document
    from haystack.dataclasses import SparseEmbedding
    from haystack_integrations.components.retrievers.qdrant import (
        QdrantEmbeddingRetriever,
        QdrantHybridRetriever,
    )
    from haystack_integrations.document_stores.qdrant import QdrantDocumentStore

    def open_store(index, **more):
        options = server.options(transport) | more
        return QdrantDocumentStore(index=index, embedding_dim=DIMENSION, progress_bar=False, **options)

    def document(text, **more):
        return Document(id=text, content=text, meta=TEXTS[text], embedding=dense(text), **more)

    def contents(found):
        return [document.content for document in found["documents"]]

    store = open_store(name, payload_fields_to_index=[{"field_name": "meta.kind", "field_schema": "keyword"}])
    assert store.write_documents([*map(document, TEXTS), Document(id="bare", content="no vector")]) == 6
    retriever = QdrantEmbeddingRetriever(store, top_k=2)
    assert contents(retriever.run(dense("red apple"))) == ["red apple", "red red apple"]
    late = {"field": "meta.year", "operator": ">", "value": 2022}
    assert contents(retriever.run(dense("red apple"), filters=late)) == ["red car", "blue zeppelin"]
    assert contents(retriever.run(dense("red apple"), group_by="meta.kind", group_size=1)) == [
        "red apple",
        "red car",
    ]
    store.delete_documents(["red car"])
    assert [found.content for found in store.filter_documents(late)] == ["blue zeppelin"]
    assert open_store(name).count_documents() == 5

    hybrid = open_store(f"{name}-hybrid", use_sparse_embeddings=True, sparse_idf=True)
    hybrid.write_documents(
        [document(text, sparse_embedding=SparseEmbedding(**sparse(text))) for text in TEXTS]
    )
    text = "car zeppelin zeppelin"
    found = QdrantHybridRetriever(hybrid, top_k=2).run(dense(text), SparseEmbedding(**sparse(text)))
    assert set(contents(found)) == {"red car", "blue zeppelin"}
